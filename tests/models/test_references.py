"""The learners against the two studies' own results, and against scikit-learn."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import BernoulliNB

from digitlab import MLP, DigitlabError, FitWarning, NaiveBayes, OneVsAll
from digitlab.models.kernels.pixels import as_pixels
from digitlab.models.kernels.vocabulary import design, in_turn
from digitlab.models.logistic.objective import cost_and_gradient

STUDY_B = {
    "activation": "sigmoid",
    "loss": "squared_error",
    "optimizer": "sgd",
    "batch_size": 1,
    "learning_rate": 1.0,
    "schedule": "inverse_sqrt",
    "binarize": 0.0,
}
AS_PUBLISHED = STUDY_B | {"init": "constant", "bias_rate": 1.0, "shuffle": False}


@pytest.fixture(scope="module")
def threes_and_eights(mnist):
    rows = np.isin(mnist.labels, [3, 8])
    return mnist.images[rows], mnist.labels[rows]


@pytest.mark.parametrize("compiled", [False, True])
def test_cost_and_gradient_of_the_courses_case(compiled):
    X, y, weights = (
        np.arange(1, 16).reshape(3, 5).T / 10,
        np.array([[1, 0, 1, 0, 1]]),
        np.array([[-2, -1, 1, 2]]),
    )
    if compiled:
        X = design(as_pixels(X))
        cost, gradient, _ = in_turn(lambda y, w: cost_and_gradient(X, y, w, 3), 1)(y, weights)
    else:
        cost, gradient, _ = cost_and_gradient(np.c_[np.ones(5), X], y, weights, 3)
    assert cost[0] == pytest.approx(2.534819, abs=1e-6)
    assert gradient[0] == pytest.approx([0.146561, -0.548558, 0.724722, 1.398003], abs=1e-6)


def test_descent_matches_study_as_code(ex3):
    with pytest.warns(FitWarning, match="stopped short"):
        model = OneVsAll(solver="gd", learning_rate=0.5, iterations=100).fit(*ex3)
    digits = [0, 1, 8]
    assert model.intercept_[digits] == pytest.approx(
        [-0.6522057165, -0.1321484627, -1.1825893927], 1e-5
    )
    norms = np.linalg.norm(model.coef_[digits], axis=1)
    assert norms == pytest.approx([2.6597505355, 2.6290507849, 2.5295850105], 1e-5)
    assert model.score(*ex3) == 0.8848

    X, y = ex3  # each cost is taken after its update, and spares the intercept
    margins = (X @ model.coef_.T + model.intercept_) * np.where(y[:, None] == range(10), 1, -1)
    costs = np.logaddexp(0, -margins).mean(axis=0) + (model.coef_**2).sum(axis=1) / (2 * len(y))
    assert model.history_["cost"].shape == (100, 10)
    assert model.history_["cost"][-1] == pytest.approx(costs, 1e-5)


@pytest.mark.slow
def test_study_a_as_published(ex3):
    with pytest.warns(FitWarning, match="stopped short"):
        model = OneVsAll(solver="gd", learning_rate=1e-4, iterations=100_000).fit(*ex3)
    assert model.score(*ex3) == 0.8414


@pytest.mark.parametrize(
    ("l2", "cost", "accuracy"), [(1, 0.57973075, 0.9446), (0.1, 0.41613868, 0.9646)]
)
def test_optimum_on_ex3(ex3, l2, cost, accuracy):
    model = OneVsAll(l2=l2).fit(*ex3)
    assert model.history_["cost"][-1].sum() == pytest.approx(cost, abs=1e-5)
    assert model.score(*ex3) == pytest.approx(accuracy, abs=2e-4)


def test_optimum_on_mnist(mnist):
    model = OneVsAll().fit(mnist.images, mnist.labels, rows=np.flatnonzero(~mnist.is_test))
    assert model.history_["cost"][-1].sum() == pytest.approx(0.6004018, abs=1e-5)
    assert model.score(mnist.images[60000:], mnist.labels[60000:]) == pytest.approx(
        0.9198, abs=2e-4
    )


@pytest.mark.parametrize("seed", range(12))
def test_newton_reaches_scikit_learns_optimum_on_odd_problems(seed):
    random = np.random.default_rng(seed)
    rows, columns, l2 = (
        random.integers(5, 400),
        random.integers(1, 150),
        10 ** random.uniform(-3, 2),
    )
    X = random.normal(random.normal(), 10 ** random.uniform(-1, 1), (rows, columns))
    y = np.r_[0, 1, X[2:, 0] + random.normal(size=rows - 2) > np.quantile(X[:, 0], 0.8)]
    best = LogisticRegression(C=1 / l2, solver="newton-cholesky", tol=1e-10).fit(X, y)

    def cost(model):
        margins = (X @ model.coef_[0] + model.intercept_) * (2 * y - 1)
        return np.logaddexp(0, -margins).mean() + l2 / (2 * rows) * (model.coef_**2).sum()

    assert cost(OneVsAll(l2=l2).fit(X, y)) == pytest.approx(cost(best), abs=1e-5)


def test_study_bs_rule_matches_its_code(threes_and_eights):
    X, y = threes_and_eights
    model = MLP(hidden=[4], epochs=3, **AS_PUBLISHED).fit(X[:40], y[:40])
    first, second = model.weights_
    found = np.linalg.norm(first[1:]), second[1, 0], first[0, 0], second[0, 0]
    assert found == pytest.approx([2.0090864129, -0.8939786299, -0.0211453589, 1.2780921099], 1e-4)
    assert model.history_["error_sum"][-1] == pytest.approx(8.6052469612, 1e-4)
    outputs = [0.5570828769, 0.2000449065, 0.1359203579, 0.7314841345, 0.0996120153]
    assert 1 / (1 + np.exp(-model.logits(X[40:45])[:, 0])) == pytest.approx(outputs, 1e-4)


def test_study_b_collapses_on_sorted_rows(threes_and_eights):
    X, y = threes_and_eights
    assert np.bincount(y)[[3, 8]].tolist() == [7141, 6825]
    model = MLP(hidden=[100], epochs=3, **AS_PUBLISHED)
    with pytest.warns(FitWarning, match=r"predicts one class only \(8\)") as caught:
        model.fit(X, y, rows=np.argsort(y, stable=True))
    assert caught[0].filename == __file__
    assert set(model.predict(X)) == {8}


@pytest.mark.parametrize(
    ("model", "accuracy"),
    [
        (NaiveBayes(binarize=0.0), 0.903),
        (OneVsAll(binarize=0.0), 0.961),
        pytest.param(MLP(**STUDY_B), 0.989, marks=pytest.mark.slow),
    ],
)
def test_ten_fold_accuracy_on_threes_and_eights(threes_and_eights, model, accuracy):
    from sklearn.model_selection import StratifiedKFold, cross_val_score

    folds = StratifiedKFold(10, shuffle=True, random_state=0)
    scores = cross_val_score(model, *threes_and_eights, cv=folds)
    assert scores.mean() == pytest.approx(accuracy, abs=0.003)


def test_naive_bayes_is_scikit_learns(mnist):
    X, y = mnist.images[:2000].reshape(2000, -1), mnist.labels[:2000]
    expected = BernoulliNB(alpha=0.5, binarize=127.5).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(
        NaiveBayes(alpha=0.5).fit(X, y).predict_proba(X), expected, atol=1e-3
    )


@pytest.mark.parametrize(
    "model",
    [OneVsAll(solver="gd", learning_rate=1e5), MLP(optimizer="sgd", learning_rate=1e6, epochs=3)],
)
def test_a_diverged_fit_fails(ex3, model):
    with pytest.raises(DigitlabError, match=r"learning_rate: .* diverged"):
        model.fit(*ex3)


def test_newton_says_when_it_stopped_short(ex3):
    with pytest.warns(FitWarning, match="stopped short"):
        OneVsAll(iterations=2).fit(*ex3)
