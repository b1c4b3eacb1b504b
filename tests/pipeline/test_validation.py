"""Bad params get one message that starts with their key."""

from pathlib import Path

import pytest

from digitlab import DigitlabError
from digitlab.experiments import studies
from digitlab.experiments.overrides import with_overrides
from digitlab.project import custom_code
from digitlab.project.pipeline.params import read_params
from digitlab.project.pipeline.yaml_parser import parse_yaml
from digitlab.project.validation import validate_params

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def in_the_repository(monkeypatch):
    monkeypatch.chdir(ROOT)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("+sed=1", "sed: unknown key. Did you mean seed"),
        ("models.ex3_mlp.hiden=[5]", "models.ex3_mlp.hiden: unknown key. Did you mean hidden"),
        ("headline=mnist38", "headline: there is no mnist38"),
        ("datasets.mnist.path='~/mnist'", "datasets.mnist.path: DVC does not expand"),
        ("datasets.mnist.path=data/raw/absent", "datasets.mnist.path: .* `dvc add`"),
        ("+datasets.mnist.orientation=up", "datasets.mnist.orientation: .*'rows' or 'columns'"),
        ("tasks.ex3.dataset=ex4", "tasks.ex3.dataset: .* Did you mean ex3"),
        ("tasks.mnist38.subset.positive=5", "tasks.mnist38.subset.positive: 5 is not among"),
        ("tasks.mnist38.subset.digits=[3,3]", "tasks.mnist38.subset.digits: .* twice"),
        ("tasks.ex3.split.holdout=30", "tasks.ex3.split.holdout: .* less than 1"),
        ("tasks.mnist10.split.repeats=2", "tasks.mnist10.split.repeats: .* one split"),
        ("~tasks.ex3.dataset", "tasks.ex3.dataset: this key is missing"),
        ("tasks.ex3.also_train=[mnsit]", "tasks.ex3.also_train: .* Did you mean mnist"),
        ("tasks.ex3.also_train=mnist", "tasks.ex3.also_train: .* a list in"),
        ("tasks.ex3.also_test=[ex3]", "tasks.ex3.also_test: ex3 is the task's own"),
        ("tasks.ex3.also_test=[mnist,mnist]", "tasks.ex3.also_test: .* twice"),
        ("tasks.ex3.seed=-1", "tasks.ex3.seed: -1 is not allowed"),
        ("datasets.ex3.path=data/generated/ex3/a.mat", "datasets.ex3.path: .* wipes"),
        ("+datasets.mnist.file=a/b", "datasets.mnist.file: give the name of a file in"),
        ("models.ex3_mlp.task=ex", "models.ex3_mlp.task: there is no ex"),
        ("models.ex3_mlp.hidden=50", "models.ex3_mlp.hidden: 50 .* a list in"),
        ("models.ex3_mlp.hidden=[1000000,1000000]", "models.ex3_mlp.hidden: .* GB of memory"),
        ("models.ex3_mlp.epochs=true", "models.ex3_mlp.epochs: .* a number"),
        ("+models.mnist38_nb.binarize=0.2", "models.mnist38_nb.binarize: .* already"),
        ("+models.f1={task:ex3,kind:ova}", "models.f1: this name is taken"),
        ("+models.x={task:ex3,kind:sklearn,estimator:project.Project}", "models.x.arguments"),
    ],
)
def test_a_bad_param_is_named(override, message):
    with pytest.raises(DigitlabError, match=f"^{message}"):
        validate_params(with_overrides(read_params(), [override]))


def test_a_name_cannot_reach_the_shell():
    params = dict(read_params())
    params["models"]["a; touch b"] = params["models"]["ex3_ova"]
    with pytest.raises(DigitlabError, match="a name is a letter"):
        validate_params(params)


def test_params_mean_what_dvc_means():
    assert parse_yaml("[1e-05, 010, no]", "") == [1e-5, 10, "no"]


@pytest.mark.parametrize("file", sorted(ROOT.glob("studies/*.yaml")), ids=lambda file: file.name)
def test_a_study_becomes_valid_params(file):
    study = studies.read_study(file)
    params = studies.params_for(study, read_params())
    validate_params(params)
    assert (params["tasks"], params["models"]) == (study.tasks, study.models)


def test_no_shipped_model_depends_on_custom():
    assert not any(map(custom_code.uses_custom, read_params().models.values()))


@pytest.mark.parametrize(
    ("source", "is_used"),
    [
        ("import os\nimport custom.mine", True),
        ("def fit():\n    from custom import mine", True),
        ("if True: import custom", True),
        ("start = np.load('custom/start.npy')", True),
        ('"""Check what `import custom` gives."""', False),
        ('"""Load a class\nfrom custom/."""', False),
    ],
)
def test_training_code_uses_custom_only_if_it_imports_or_names_it(
    source, is_used, tmp_path, monkeypatch
):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/edited.py").write_text(source)
    monkeypatch.setattr(custom_code, "PACKAGE", tmp_path)
    assert custom_code._training_code_uses_custom.__wrapped__() == is_used
