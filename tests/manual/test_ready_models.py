import runpy
from pathlib import Path

import pytest
from notices import allow_high_pareto_k, allow_monte_carlo_error

FOLDER = Path(__file__).parents[2] / "models"


@pytest.mark.nuts
@pytest.mark.filterwarnings("error:.*fit.* is bad")
@pytest.mark.parametrize("file", sorted(FOLDER.glob("*.py")), ids=lambda file: file.stem)
@allow_high_pareto_k
@allow_monte_carlo_error
def test_each_model_runs_and_is_useful(file):
    result = runpy.run_path(str(file))["main"]()
    assert file.name in (FOLDER / "README.md").read_text()
    if "risk" in result:
        assert result.risk < 0.85 * result.baseline
    else:
        assert result.decision.dims == ("child",)
        assert ((result.decision > 1) & (result.decision < 6)).all()  # about 90% are right at 50 dB
