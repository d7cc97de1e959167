from pathlib import Path

import pytest

SUPPORT = Path(__file__).parent / "support"
pytest_plugins = [f"tests.support.{path.stem}" for path in sorted(SUPPORT.glob("*_fixtures.py"))]


@pytest.fixture(scope="session")
def samples():
    """Real inputs that are kept beside the checkout, not in it."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "samples"
    if not folder.is_dir():
        pytest.skip("no samples folder beside the checkout")
    return folder
