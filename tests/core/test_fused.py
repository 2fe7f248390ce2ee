"""The recipe of malcom-fused and its parts, on tables whose answers are known."""

from dataclasses import replace

import numpy as np
import pytest

import malcom
from malcom.scorers.class_energy import ClassEnergyScorer
from malcom.scorers.energy import EnergyScorer
from malcom.scorers.fused import FusedScorer, surprise
from malcom.scorers.kernel_probe import KernelProbeScorer
from malcom.scorers.knn import KnnScorer
from malcom.scorers.malcom_scaled import MalcomScaledScorer
from malcom.scorers.metrics import evaluate
from malcom.scorers.own_classes import own_classes, own_outputs
from malcom.table import FeatureTable, Layer
from tests.core.toys import static, stripes

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")


def table_of(embedding, folders=-1, logits=None, labels=-1):
    """The maps are noise, so that only the embedding and the logits tell images apart."""
    count, random = len(embedding), np.random.default_rng(len(embedding))
    return FeatureTable(
        (Layer("maps", 4, 8, 8),),
        None if logits is None else np.asarray(logits, np.float32),
        random.random((count, 4), np.float32),
        np.broadcast_to(labels, count),
        np.arange(count),
        lengths=(random.integers(0, 9, (count, 3, 4)) + np.array([[20], [40], [40]])).astype(np.uint16),
        reference_lengths=np.full(4, 24),
        embedding=np.asarray(embedding, np.float32),
        folder_labels=np.broadcast_to(folders, count),
        groups=np.arange(count),
    )


def predicted(predictions, folders=-1, labels=-1, outputs=10):
    logits = np.eye(outputs)[predictions]
    return table_of(logits, folders, logits, labels)


def photos(count, head=None, between=False):
    """Three classes. The head is their "own", or has 20 outputs and "knows" them or gives "noise"."""
    random, classes = np.random.default_rng(count), np.arange(count) % 3
    centres = np.eye(24)[classes]
    embedding = 1 + random.normal(0, 0.5, (count, 24))
    embedding += 1.5 * (centres + np.eye(24)[(classes + 1) % 3]) if between else 3 * centres
    logits = random.normal(size=(count, 20))
    if head == "own":
        return table_of(embedding, classes, logits[:, :3], classes)
    if head == "knows":
        logits += 6 * np.eye(20)[classes + (10 if between else 5)]
    return table_of(embedding, classes, logits if head else None)


def test_the_probe_on_two_images_by_hand():
    # The two are at d² = 2, so s = 2 and their similarity is 1/e.
    points, similar = np.eye(2), np.exp(-1)
    queries = table_of([[5, 0], [1, 1]])
    midway = np.exp(-(2 - np.sqrt(2)) / 2) / (1.1 + similar)
    own = (1.1 - similar**2) / (1.1**2 - similar**2)
    apart, together = (KernelProbeScorer().fit(table_of(points, classes)) for classes in ([0, 1], [0, 0]))
    assert apart.width_ == pytest.approx(2)
    np.testing.assert_allclose(apart.score_table(queries), -np.log([own, midway]), rtol=1e-6)
    assert together.score_table(queries)[1] == pytest.approx(-np.log(2 * midway), rel=1e-6)
    terms = apart.explain(queries.take([1])).contributions.value
    np.testing.assert_allclose(terms, [(2 - np.sqrt(2)) / 2, np.log(1.1 + similar)], rtol=1e-6)


def test_the_probe_is_scikit_learns_kernel_ridge_on_the_neighbours():
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.neighbors import NearestNeighbors
    from sklearn.preprocessing import normalize

    fitting, queries = photos(200), photos(12, between=True)
    bank, targets = normalize(fitting.embedding.astype(float)), np.eye(3)[fitting.folder_labels]
    search = NearestNeighbors(n_neighbors=64).fit(bank)
    width = np.mean(search.kneighbors()[0][:, 0] ** 2)
    expected = []
    for query in normalize(queries.embedding.astype(float)):
        rows = search.kneighbors([query])[1][0]
        model = KernelRidge(alpha=0.1, kernel="rbf", gamma=1 / width).fit(bank[rows], targets[rows])
        expected.append(-np.log(model.predict([query]).max()))
    np.testing.assert_allclose(KernelProbeScorer().fit(fitting).score_table(queries), expected, rtol=1e-4)


def test_far_images_do_not_tie_in_the_probe():
    tight = KernelProbeScorer().fit(table_of([[1, 0], [1, 0.001], [1, 0.002]]))
    assert (np.diff(tight.score_table(table_of([[1, 1], [0, 1], [-1, 0]]))) > 0).all()
    alike = KernelProbeScorer().fit(table_of(np.ones((5, 2))))
    assert np.diff(alike.score_table(table_of([[1, 1], [0, 1]]))) > 0


def test_the_probe_finds_images_between_classes_better_than_a_distance():
    def auroc(scorer):
        scorer.fit(photos(300))
        return evaluate(scorer.score_table(photos(301)), scorer.score_table(photos(302, between=True))).auroc

    assert auroc(KernelProbeScorer()) > max(auroc(KnnScorer(1)), auroc(KnnScorer())) + 0.03


@pytest.mark.parametrize(
    ("table", "classes", "outputs"),
    [
        # The user's own classifier: however often it is wrong, and without labels.
        (predicted([0, 0, 0], [2, 1, 0], [0, 1, 2], outputs=3), [0, 1, 2], [0, 1, 2]),
        (predicted([2, 0, 2], outputs=3), [2, 0, 2], [0, 2]),
        # A backbone that knows the classes under other numbers, whatever the labels claim.
        (predicted([7, 7, 1, 4, 4, 4], [0, 0, 0, 1, 1, 1]), [0, 0, 0, 1, 1, 1], [4, 7]),
        (predicted([7, 7, 4, 4], [0, 0, 1, 1], [0, 0, 1, 1]), [0, 0, 1, 1], [4, 7]),
        # It scatters a class, lumps two, has seen one image of each, or has only one class to tell.
        (predicted([7, 7, 7, 1, 2, 3], [0, 0, 0, 1, 1, 1]), [0, 0, 0, 1, 1, 1], []),
        (predicted([7, 7, 7, 7], [0, 0, 1, 1]), [0, 0, 1, 1], []),
        (predicted([7, 4], [0, 1]), [0, 1], []),
        (predicted([7, 7, 7], 0), [0, 0, 0], []),
        (predicted([7, 7, 4]), [0, 0, 0], []),
        (table_of(np.eye(3), [1, -1, 0]), [1, 2, 0], []),
    ],
)
def test_which_classes_and_outputs_are_the_users(table, classes, outputs):
    assert (own_classes(table).tolist(), own_outputs(table).tolist()) == (classes, outputs)


def test_class_energy_is_the_log_odds_against_the_users_classes():
    scorer = ClassEnergyScorer().fit(predicted([3, 3, 1, 1], [0, 0, 1, 1], outputs=5))
    image = table_of([[1.0]], logits=np.log([[2, 10, 3, 30, 4]]))
    assert scorer.score_table(image) == pytest.approx(np.log((1 + 2 + 3 + 4) / (10 + 30)))
    own = ClassEnergyScorer().fit(predicted(np.arange(5), outputs=5))
    unmatched = ClassEnergyScorer().fit(predicted([0, 0], outputs=5))
    assert own.score_table(image) == unmatched.score_table(image) == EnergyScorer().score_table(image)
    assert (len(own.notes_), len(unmatched.notes_)) == (0, 1)


@pytest.mark.parametrize(("head", "energy"), [("own", 1), ("knows", 1), ("noise", 0), (None, 0)])
def test_the_score_is_the_length_of_the_weighted_surprises(head, energy):
    texture = 1 if head == "own" else 0.6
    weights = {"malcom-scaled": texture, "knn": 0.5, "kernel-probe": 0.5, "energy": energy, "mahalanobis": 1}
    floors = {"mahalanobis": np.log(20)}
    held_out, images = photos(210, head), photos(9, head, between=True)
    images.gap[4] *= 3
    fused = FusedScorer().fit_beside(photos(150, head), held_out)
    squares = {}
    for name, part in fused.parts_.items():
        surprises = surprise(part.score_table(images), np.sort(part.score_table(held_out)))
        squares[name] = weights[name] * np.maximum(surprises - floors.get(name, 0), 0) ** 2
    scores = np.sqrt(sum(squares.values()))
    np.testing.assert_allclose(fused.score_table(images), scores)
    explanation = fused.explain(images.take([4]))
    shares = explanation.contributions.set_index("layer").value.to_dict()
    assert shares == pytest.approx({name: squares[name][4] / scores[4] for name in weights})
    assert list(explanation.parts) == list(weights)

    restored = FusedScorer()
    restored.restore(*fused.state())
    np.testing.assert_allclose(restored.score_table(images), scores)
    assert restored.state()[1] == fused.state()[1]
    assert [key for key in restored.state()[0] if "bank" in key] == ["parts/knn/bank"]


def test_features_in_the_usual_direction_but_too_strong_are_flagged():
    """As after an attack: the parts at unit length see nothing, and the logits look surer than ever."""

    def classified(count, strength=1):
        table = photos(count, "own")
        features = strength * table.embedding
        maps = replace(table, layers=(Layer("maps", 24, 8, 8),), gap=features, embedding=None)
        lengths = {"lengths": np.tile(table.lengths, 6), "reference_lengths": np.full(24, 24)}
        return replace(maps, logits=features[:, :3], **lengths)

    fused = FusedScorer().fit_beside(classified(600), classified(300))
    normal, strong = classified(200), classified(201, strength=2)
    aurocs = {
        name: evaluate(scorer.score_table(normal), scorer.score_table(strong)).auroc
        for name, scorer in {**fused.parts_, "whole": fused}.items()
    }
    assert aurocs["whole"] > 0.97
    assert max(aurocs[name] for name in ("malcom-scaled", "knn", "kernel-probe", "energy")) < 0.6


def test_odd_texture_in_an_early_layer_is_not_drowned_by_wide_late_ones():
    def layered(count, shift=0):
        random, widths = np.random.default_rng(count), (4, 4, 4, 150)
        lengths = random.integers(0, 9, (count, 3, sum(widths))) + np.array([[20], [40], [40]])
        lengths[:, 1:, :4] += shift
        return replace(
            photos(count),
            layers=tuple(Layer(f"stage{at}", width, 8, 8) for at, width in enumerate(widths)),
            gap=random.random((count, sum(widths)), np.float32),
            lengths=lengths.astype(np.uint16),
            reference_lengths=np.full(sum(widths), 24),
        )

    def auroc(scorer):
        scorer.fit_beside(layered(700), layered(300))
        return evaluate(scorer.score_table(layered(200)), scorer.score_table(layered(201, 7))).auroc

    assert auroc(FusedScorer()) > auroc(MalcomScaledScorer()) + 0.1


def test_texture_counts_less_on_a_transformer():
    fused = FusedScorer().fit(replace(photos(90), has_tokens=True))
    assert fused.part_weights_["malcom-scaled"] == 0.25


def test_logits_that_are_noise_change_nothing():
    def scores(fitting, held_out, judged):
        return FusedScorer().fit_beside(fitting, held_out).score_table(judged)

    tables = photos(300, "noise"), photos(240, "noise"), photos(50, "noise", True)
    tables = [replace(table, has_tokens=True) for table in tables]  # so `mahalanobis` reads the embedding
    np.testing.assert_allclose(scores(*tables), scores(*(replace(table, logits=None) for table in tables)))


def test_the_gaussian_parts_model_the_users_classes_and_name_none_as_the_networks():
    fitting = photos(90, "knows")
    fused, restored = FusedScorer().fit(fitting), FusedScorer()
    restored.restore(*fused.state())
    for name in ("malcom-scaled", "mahalanobis"):
        assert fused.parts_[name].gaussian_.classes.tolist() == [0, 1, 2]
        assert restored.explain(fitting.take([0])).parts[name].nearest_class is None


def test_without_a_head_it_is_fitted_saved_and_loaded(model, tmp_path):
    detector = malcom.MalcomFused(model, head=False).fit(*stripes(120, seed=0))
    detector.calibrate(stripes(40, seed=1)[0]).save(tmp_path / "saved")
    loaded = malcom.load(tmp_path / "saved", model)
    np.testing.assert_allclose(loaded.score(static(5)), detector.score(static(5)), rtol=1e-6)
    assert loaded.predict(static(5)).all()
    assert not loaded.calibrated_.scorer.shares(loaded.features(static(5)))["energy"].any()
