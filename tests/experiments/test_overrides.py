"""From a sweep's arguments to each point's params."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from dvc.utils.hydra import apply_overrides
from hypothesis import given
from hypothesis import strategies as st

from digitlab import DigitlabError
from digitlab.experiments.engine.sweep_runner import FinishedPoint
from digitlab.experiments.overrides import format_value, overrides_between, with_overrides
from digitlab.experiments.params_text import rewrite_params
from digitlab.experiments.search import search
from digitlab.experiments.sweep import Sweep
from digitlab.project.pipeline.yaml_parser import parse_yaml

ROOT = Path(__file__).parents[2]
TEXT = (ROOT / "params.yaml").read_bytes()
BASE = parse_yaml(TEXT, "")
WORDS = st.sampled_from(["relu", "no", "1e5", "010", "null", "día 1", "a: b", "#c"])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(-1e20, 1e20) | WORDS
KEYS = ["seed", "models.ex3_mlp.l2", "models.ex3_mlp.new", "tasks.ex3.split.train_size"]


@pytest.fixture(autouse=True)
def in_the_repository(monkeypatch):
    monkeypatch.chdir(ROOT)


def sweep(*arguments, only=(), seeds=None, params=BASE):
    runner = SimpleNamespace(params=params, check=list)
    return Sweep(runner, list(arguments), list(only), seeds, "accuracy")


def changes(*arguments, params=BASE, **options):
    [*_, last] = sweep(*arguments, params=params, **options).grid()
    return set(overrides_between(params, last.params))


@given(st.dictionaries(st.sampled_from(KEYS), SCALARS | st.lists(SCALARS, max_size=3), min_size=1))
def test_overrides_give_the_params_that_dvc_gives(tmp_path_factory, values):
    overrides = [f"{key}={format_value(value)}" for key, value in values.items()]
    (file := tmp_path_factory.mktemp("dvc") / "params.yaml").write_bytes(TEXT)
    apply_overrides(str(file), [f"++{override}" for override in overrides])
    ours = rewrite_params(TEXT, with_overrides(BASE, overrides))
    assert ours == file.read_bytes()


def test_only_the_overridden_lines_are_rewritten():
    rewrite_params(
        TEXT, with_overrides(BASE, ["~models.ex3_mlp.l2", "~models.ex3_ova", "~tasks.ex3"])
    )
    assert rewrite_params(TEXT, BASE) == TEXT
    own = b"a: [1, 2]  # mine\nb: null\nc: 'text'\n"
    assert rewrite_params(own, {"a": [7], "b": None, "c": "text"}) == own.replace(
        b"[1, 2]", b"[7]   "
    )


@pytest.mark.parametrize(
    "override", ["seed=4", "models.ex3_mlp.hidden=[7]", "tasks.ex3.split.train_size=50"]
)
def test_dvc_changes_one_line_of_the_shipped_params_for_one_value(tmp_path, override):
    (file := tmp_path / "params.yaml").write_bytes(TEXT)
    apply_overrides(str(file), [override])
    pairs = zip(TEXT.splitlines(), file.read_bytes().splitlines(), strict=True)
    assert sum(old != new for old, new in pairs) == 1


def test_entries_that_share_an_anchor_keep_their_values():
    text = b"models:\n  a: &a {l2: 1, epochs: 2}\n  b: {<<: *a, epochs: 3}\n  c: *a\n"
    for override in ("models.a.l2=5", "models.b.l2=5", "models.c.l2=5"):
        params = parse_yaml(
            rewrite_params(text, with_overrides(parse_yaml(text, ""), [override])), ""
        )
        assert sorted(model["l2"] for model in params["models"].values()) == [1, 1, 5]


def test_a_random_learner_on_one_split_gets_three_seeds():
    assert changes("models.ex3_mlp.epochs=1,2") == {
        "models.ex3_mlp.epochs=2",
        "models.ex3_mlp.seeds=3",
    }
    assert "models.ex3_mlp.seeds=3" in changes("tasks.ex3.split.train_size=100,200")
    assert "models.ex3_mlp.seeds=1" in changes("models.ex3_mlp.epochs=1,2", seeds=1)
    assert "models.mnist38_mlp.seeds=2" in changes("models.mnist38_mlp.epochs=1,2", seeds=2)
    for arguments in (
        ["models.mnist38_mlp.epochs=1,2"],
        ["models.ex3_ova.l2=1,2", "tasks.ex3.split.validation=true"],
        ["models.ex3_mlp.epochs=1,2", "tasks.ex3.split.repeats=2"],
        ["models.ex3_mlp.seed=1,2"],
    ):
        assert not any("seeds" in change for change in changes(*arguments)), arguments


def test_a_swept_seed_moves_no_rows():
    loose = with_overrides(BASE, ["seed=5", "tasks.ex3.seed=null", "tasks.mnist10.seed=9"])
    assert changes("seed=1,2", params=loose) == {"seed=2", "tasks.ex3.seed=5"}
    assert changes("seed=1,2", params=loose, only=["ex3"]) == {"models.ex3_mlp.seed=2"}


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["models.ex3_mlp.epochs=1,0"], {}, "epochs=0: models.ex3_mlp.epochs: 0 is not allowed"),
        (["models.ex3_mlp.epoch=1,2"], {}, "epoch: unknown key. Did you mean epochs"),
        (["models.ex3_mpl.epochs=1"], {}, "no models.ex3_mpl. Did you mean ex3_mlp"),
        (["models.ex3_mlp.hidden=[1"], {}, "cannot read"),
        (["models.ex3_mlp.hidden.3=1"], {}, "models.ex3_mlp.hidden.3"),
        (["seed"], {}, "cannot read"),
        ([""], {}, "cannot read"),
        (["seed=1", "seed=2"], {}, "seed is given twice"),
        (["seed=range(3,3)"], {}, "no values"),
        (["seed=range(0,1000000000)"], {}, "The limit is 1,000"),
        (["seed=glob(*)"], {}, "no list of values"),
        (["models.ex3_ova.l2=interval(1,2)"], {}, "add --trials"),
        (["models.ex3_mlp.seeds=2"], {"seeds": 3}, "Give one of them"),
        (["seed=1"], {"only": ["ex"]}, "no task ex. Did you mean ex3"),
        (["models.ex3_ova.l2=1,2"], {"only": ["mnist38"]}, "--only leaves out"),
    ],
)
def test_a_bad_grid_is_refused_before_anything_runs(arguments, options, message):
    with pytest.raises(DigitlabError, match=message):
        sweep(*arguments, **options).grid()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["models.ex3_ova.l2=1"], "needs a range"),
        (["models.ex3_ova.l2=interval(-1,1)"], "is not allowed"),
        (["models.ex3_ova.l2=interval(2,1)"], "a lower end"),
        (["models.ex3_ova.l2=tag(log,interval(0,1))"], "above 0 for log"),
        (["models.ex3_ova.l2=tag(lg,interval(1,2))"], "the only tag is log"),
        (["models.ex3_mlp.epochs=interval(1,20)"], "epochs: .* is not allowed"),
        (["models.ex3_mlp.activation=relu,rule"], "activation: 'rule'"),
        (["models.ex3_ova.l2=1,2", "tasks.ex3.split.validation=false"], "always scores validation"),
    ],
)
def test_a_bad_search_is_refused_before_anything_runs(arguments, message):
    with pytest.raises(DigitlabError, match=message):
        search(sweep(*arguments), 5)


def test_a_search_closes_in_on_the_best_value_and_stays_in_its_range():
    def rate(finished):
        return finished.point.params["models"]["ex3_ova"]["l2"]

    class Known(Sweep):
        def score(self, finished):
            return 1 / (1 + abs(np.log10(rate(finished) / 30)))

    def run(points, _ahead):
        return (FinishedPoint(point, "name") for point in points)

    runner = SimpleNamespace(params=BASE, check=list, run=run)
    arguments = ["models.ex3_ova.l2=tag(log,interval(1e-6,1e4))"]
    trials = search(Known(runner, arguments, [], None, "accuracy"), 30)
    misses = [abs(np.log10(rate(each) / 30)) for each in trials]
    assert np.median(misses[15:]) < 1.75  # values drawn at random would miss by 2.5
    assert all(1e-6 <= rate(each) <= 1e4 for each in trials)
    assert all(each.point.params["tasks"]["ex3"]["split"]["validation"] for each in trials)
