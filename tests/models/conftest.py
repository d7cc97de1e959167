import pytest

from wakelog.adapters.models.litellm_model import LiteLLMModel
from wakelog.adapters.models.settings import ModelSettings


@pytest.fixture(params=["openai", "responses", "anthropic", "gemini"])
def dialect(request):
    return request.param


@pytest.fixture
def model_for(provider):
    return lambda dialect, **overrides: LiteLLMModel(ModelSettings(**provider.settings(dialect, **overrides)))
