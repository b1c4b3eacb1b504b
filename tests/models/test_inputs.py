"""Whatever form the pixels come in, an estimator gives the right answer or a clear error."""

import pickle
import re
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from digitlab import MLP, Committee, DigitlabError, NaiveBayes, OneVsAll, load_model, save_model
from digitlab.models.estimator import Learner
from digitlab.models.kernels.grey_levels import as_grey_levels
from digitlab.models.kernels.pixels import as_floats
from digitlab.models.registry import new_model


@pytest.fixture(scope="module")
def digits(mnist):
    return mnist.images[:600], mnist.labels[:600]


@pytest.mark.parametrize(
    "form",
    [
        lambda X: X.astype(int),
        lambda X: X.astype(float),
        lambda X: pd.DataFrame(X.reshape(len(X), -1).astype(int)),
        lambda X: 257 * X.astype(np.uint16),
    ],
)
def test_grey_levels_of_any_type_give_what_bytes_give(form, digits, tmp_path):
    X, y = digits
    expected = MLP(epochs=3).fit(X, y).predict_proba(X)
    save_model(MLP(epochs=3).fit(form(X), y), tmp_path)
    assert (load_model(tmp_path).predict_proba(form(X)) == expected).all()
    assert (load_model(tmp_path).predict_proba(form(X).astype(int)) == expected).all()


@given(
    st.sampled_from(["f4", "f8", "i8"]),
    st.sampled_from("CF"),
    st.sampled_from([0.5, 256, -1, 1e-3, np.nan, np.inf, 2.0**31]),
    st.integers(-40, 40),
)
def test_only_exact_grey_levels_are_kept_as_grey_levels(kind, order, stray, place):
    levels, unit = np.random.default_rng(0).integers(256, size=(601, 37)), 1 + 254 * (kind != "i8")
    X = np.array(levels / unit, kind, order=order)
    narrow, found = as_grey_levels(X)
    assert found == unit and (narrow == levels).all() and narrow.flags.c_contiguous
    X.flat[place] = stray if kind != "i8" or stray in (256, -1) else 2**40
    assert as_grey_levels(X) is None


FORMS = {
    "bytes": lambda X: X,
    "integers of 0..15": lambda X: X // 16,
    "integers of 0..3": lambda X: X // 64,
    "integers of 0 and 1": lambda X: (X > 127).astype(np.uint8),
    "16 bits": lambda X: 257 * X.astype(np.uint16),
    "booleans": lambda X: X > 127,
    "floats of 0..1": lambda X: X / 255,
    "floats of 0..15": lambda X: X / 17,
    "floats of 0..255": lambda X: X.astype(float),
}


@pytest.fixture(scope="module", params=FORMS)
def fitted_on(request, digits):
    form = FORMS[request.param]
    return OneVsAll().fit(form(digits[0][:100]), digits[1][:100]), form


@pytest.mark.parametrize("type_is_known", [True, False])  # formats 1 and 2 did not store it
def test_an_answer_never_depends_on_the_rest_of_the_batch(fitted_on, type_is_known, digits):
    model, images = copy(fitted_on[0]), digits[0][:20]
    if not type_is_known:
        model.input_spec_ = model.input_spec_._replace(integers=None)
    answered = 0
    for form, kind in product(FORMS.values(), [np.int64, np.float64]):
        image, answers = form(images[:1]).astype(kind), set()
        for others, count in product(FORMS.values(), [0, 1, 19]):
            batch = np.concatenate([image, others(images[1 : 1 + count]).astype(kind)])
            with suppress(DigitlabError):
                answers.add(model.logits(batch)[0].tobytes())
        assert len(answers) <= 1
        answered += len(answers)
    assert answered >= 6


@pytest.mark.parametrize("count", [1, 15, 16])
@pytest.mark.parametrize("given", FORMS)
def test_another_form_is_read_rightly_or_refused_with_its_conversion(
    fitted_on, given, count, digits
):
    (model, own_form), images = fitted_on, digits[0][:count]
    X, ink = FORMS[given](images), model.prepared(own_form(images)).max()
    try:
        seen = model.prepared(X)
    except DigitlabError as error:
        assert FORMS[given] is not own_form
        conversion = re.search(r"Pass floats of [\d.]+: (X [^,]+),", str(error))[1]
        assert model.prepared(eval(conversion)).max() == pytest.approx(ink, rel=0.01)
    else:  # a factor of 3 or 5 may be no more than a firmer or fainter pen
        assert 1 / 8 <= seen.max() / ink <= 8


def test_a_datasets_images_are_brought_to_the_models_scale(fitted_on, digits):
    model, images = fitted_on[0], digits[0][:5]
    if model.input_spec_.brightest > 1:  # numbers that the fit took as they were
        assert model.input_spec_.converted(images) is images
        return
    for form in (images, images / np.float32(255)):
        seen = model.prepared(model.input_spec_.converted(form))
        np.testing.assert_allclose(seen, images / 255, atol=1e-6)


def test_faint_images_are_taken_beside_others_and_as_floats(digits):
    X, y = digits
    model, faint = OneVsAll().fit(X, y), X[:1] // 20
    beside = model.logits(np.r_[faint, X[:1]])[:1]
    assert (model.logits(faint / 255) == beside).all()
    assert (model.logits(np.r_[faint, X[:1]], rows=np.array([0])) == beside).all()
    with pytest.raises(DigitlabError, match=r"X / 12, if their full ink is 12"):
        model.predict(faint)
    with pytest.raises(DigitlabError, match="fitted on pixels up to"):
        model.predict(X / 255 / 255)
    with pytest.raises(DigitlabError, match=r"Pass floats of 0\.\.255"):
        model.fit(X * 1.0, y).predict(X / 255 - 0.01)


def test_one_standardised_row_near_the_mean_is_not_too_faint(digits):
    X = StandardScaler().fit_transform(digits[0].reshape(600, -1))
    model = NaiveBayes().fit(X, digits[1])
    assert len(model.predict(X[:1].clip(-1, 1))) == 1


def test_bytes_of_few_levels_and_floats_that_overshoot(digits):
    X, y = digits
    assert NaiveBayes().fit(X // 16, y).score(X // 16, y) == NaiveBayes().fit(X, y).score(X, y)
    assert OneVsAll().fit(X * 1.0, y).score(X * 1.01, y) > 0.99
    with pytest.raises(DigitlabError, match="binarize: no pixel is above"):
        NaiveBayes().fit(X // 3, y)


@pytest.mark.parametrize(("fitted", "given"), [(1 / 255, 1.008), (1 / 255, 1 / 16), (1 / 16, 1.0)])
def test_another_scale_is_refused(fitted, given, digits):
    X, y = digits
    with pytest.raises(DigitlabError, match="fitted on pixels up to"):
        NaiveBayes().fit(X * fitted, y).predict(X * given)


def test_centred_and_plain_pixels_do_not_mix(digits):
    X, y = digits
    for fitted, images in ((X / 127.5 - 1, X), (X, (X[:1] - X.mean()) / X.std())):
        model = OneVsAll().fit(fitted, y)
        assert model.score(fitted[:1], y[:1]) == 1
        with pytest.raises(DigitlabError, match="centred on 0"):
            model.predict(images)


def test_reordered_columns_never_mislead(digits, tmp_path):
    numbered, y = pd.DataFrame(digits[0].reshape(600, -1)), digits[1]
    named, model = numbered.add_prefix("pixel"), NaiveBayes().fit(numbered, y)
    assert (model.predict(numbered.iloc[:, ::-1]) == model.predict(numbered)).all()
    assert not hasattr(model, "feature_names_in_")
    save_model(Committee(MLP(epochs=1), 2).fit(named, y), tmp_path)
    model = load_model(tmp_path)
    assert model.feature_names_in_.tolist() == list(named)
    with pytest.raises(DigitlabError, match="feature names should match"):
        model.predict(named.sort_index(axis=1))


def test_images_of_another_shape_are_refused(digits):
    X, y = digits[0][:, 2:26, 4:24], digits[1]
    model = MLP(epochs=1, deskew=True).fit(X, y)
    with pytest.raises(DigitlabError, match="are 20x24, and the model was fitted on 24x20"):
        model.predict(X.swapaxes(1, 2))
    with pytest.raises(DigitlabError, match="40000 features"):
        model.prepared(np.ones((9, 200, 200)))
    with pytest.raises(DigitlabError, match=r"Pass X as \(n, height, width\)"):
        model.fit(X.reshape(600, -1), y)


@dataclass(kw_only=True, eq=False)
class Misshapen(Learner):
    size: tuple[int, int]

    def _learn(self, examples, monitor):
        return [np.zeros(self.size)], {}


@pytest.mark.parametrize(("size", "cause"), [((9000, 10), "785 rows"), ((785, 30), "10 classes")])
def test_a_new_learners_wrong_weights_are_named(size, cause, digits):
    with pytest.raises(DigitlabError, match=f"Misshapen.*{cause}"):
        Misshapen(size=size).fit(*digits).predict(digits[0])


class Nearest(Learner):
    def _learn(self, examples, monitor):
        assert (as_floats(examples.pixels) == examples.images.reshape(-1, 784)).all()
        return [examples.images, examples.labels], {}

    def _logits(self, weights, images):
        distances = [np.linalg.norm(weights[0] - image, axis=(1, 2)) for image in images]
        return np.eye(10)[weights[1][np.argmin(distances, axis=1)]]


def test_a_new_learner_may_be_any_numpy_on_plain_images(digits):
    model = pickle.loads(pickle.dumps(Nearest().fit(*digits)))
    assert model.score(digits[0][:50], digits[1][:50]) == 1


def test_scoring_under_metadata_routing(digits):
    X, y = digits
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(FunctionTransformer(), NaiveBayes()).fit(X, y)
        right = pipeline.predict(X) == y
        assert pipeline.score(X, y) == right.mean() < 1
        assert pipeline.score(X, y, sample_weight=right) == 1


def test_a_one_vs_one_svm_ranks_by_class(digits):
    X, y = (each[digits[1] < 3] for each in digits)
    svm = {"estimator": "sklearn.svm.SVC", "arguments": {"decision_function_shape": "ovo"}}
    ranking = new_model("sklearn", svm).fit(X, y).answer(X).ranking
    assert min(roc_auc_score(y == k, ranking[:, k]) for k in range(3)) > 0.99


def test_a_committee_ranks_by_log_odds(digits):
    model = Committee(MLP(epochs=30, learning_rate=0.1), 2).fit(*digits)
    _, p, ranking = model.answer(digits[0])
    exact = (p > 1e-200) & (p < 1 - 1e-6)
    assert ranking[exact] == pytest.approx(np.log(p[exact] / (1 - p[exact])), abs=1e-6)
    assert len(set(ranking[p == 1])) == (p == 1).sum() > 10
