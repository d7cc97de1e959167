import subprocess
import sys

import pytest

import wakelog

MODEL = '[models.main]\nmodel = "openai/x"\n'


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("[budgte]\ndaily_usd = 5", "Unknown key 'budgte'. Did you mean 'budget'?"),
        ("[budget]\nDaily_USD = 5", "Unknown key 'budget.Daily_USD'. Did you mean 'daily_usd'?"),
        ('[models.main]\nmodle = "x"', "Unknown key 'models.main.modle'. Did you mean 'model'?"),
        (MODEL + '[agents.lead]\nmodel = "main"\nmax_step = 5', "Did you mean 'max_steps'?"),
        (MODEL + '[agents.lead]\nmodel = "mian"', "Did you mean 'main'?"),
        (MODEL + '[agents.lead]\nmodel = "main"\ntools = ["nowhere:f"]', "No module named 'nowhere'"),
        (
            MODEL + '[agents.lead]\nmodel = "main"\nmax_steps = 0',
            "agents.lead.max_steps: Input should be greater",
        ),
        ("[budget\n", "line 1"),
    ],
)
async def test_a_mistake_in_the_config_is_named(tmp_path, text, told):
    (tmp_path / "wakelog.toml").write_text(text)
    with pytest.raises(wakelog.ConfigError) as raised:
        async with wakelog.open(tmp_path / "data", config=tmp_path / "wakelog.toml", mode="write"):
            pass
    assert told in str(raised.value)


async def test_a_config_saved_on_windows_reads_the_same(tmp_path):
    text = MODEL + '[agents.lead]\nmodel = "main"\ninstructions = """\nEgy.\nKettő."""\n'
    (tmp_path / "wakelog.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    async with wakelog.open(tmp_path / "data", config=tmp_path / "wakelog.toml", mode="write") as kernel:
        assert kernel.host.agents["lead"].instructions == "Egy.\nKettő."


@pytest.mark.parametrize(
    ("module", "heavy"),
    [("wakelog", "sqlalchemy fastapi litellm"), ("wakelog.wiring", "fastapi litellm httpx mcp numpy lxml")],
)
def test_heavy_libraries_load_on_use(module, heavy):
    code = f"import sys, {module}; print(*(name for name in {heavy.split()} if name in sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
