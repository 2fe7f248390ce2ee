import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import malcom
from malcom.features.inputs import TensorSource, first_image
from malcom.features.sweep import sweep
from malcom.networks.capture import Network
from malcom.table import draw_order
from tests.core.toys import static, stripes


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_maps_are_dropped_as_the_sweep_goes(model, two_threads):
    alive = []

    def count_living(outputs):
        alive.append(weakref.ref(outputs.maps[0]))
        return sum(reference() is not None for reference in alive)

    network = Network(model, None, static(1), "cpu")
    counts = [count for count, _ in sweep(network, TensorSource(static(800)), count_living, size=8)]
    assert len(counts) == 100
    assert max(counts) <= 2


def test_workers_use_one_thread_and_leave_the_setting_alone(model, two_threads):
    network = Network(model, None, static(1), "cpu")
    inside = sweep(network, TensorSource(static(64)), lambda outputs: torch.get_num_threads(), size=8)
    assert {threads for threads, _ in inside} == {1}
    later = []
    thread = threading.Thread(target=lambda: later.append(torch.get_num_threads()))
    thread.start()
    thread.join()
    assert [torch.get_num_threads(), *later] == [2, 2]


def test_the_sample_is_drawn_across_a_sorted_stream():
    numbered = torch.arange(5000.0).reshape(-1, 1, 1, 1)
    drawn = TensorSource(numbered.split(33)).draw(512, seed=4)
    values = torch.cat([load().images for load in drawn.batches(64)]).flatten().tolist()
    assert values == draw_order(5000, seed=4)[:512].tolist()
    assert np.histogram(values, bins=10, range=(0, 5000))[0].min() > 30
    assert first_image(drawn).indices.tolist() == values[:1]


def test_threads_sharing_a_detector_each_get_their_own_scores(model, two_threads):
    detector = malcom.Malcom(model).fit(*stripes(200, seed=0))
    batches = [static(3, seed) for seed in range(24)]
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(detector.score, batches))
    np.testing.assert_array_equal(together, [detector.score(batch) for batch in batches])


def test_a_model_in_train_mode_is_scored_in_eval_mode_and_left_as_it_was(model):
    images, labels = stripes(200, seed=0)
    expected = malcom.Malcom(model).fit(images, labels).score(images)
    before = {name: values.clone() for name, values in model.train().state_dict().items()}
    np.testing.assert_array_equal(malcom.Malcom(model).fit(images, labels).score(images), expected)
    assert all(module.training and not module._forward_hooks for module in model.modules())
    assert all(torch.equal(values, before[name]) for name, values in model.state_dict().items())


def test_another_image_size_is_refused(model):
    detector = malcom.Malcom(model).fit(*stripes(200, seed=0))
    with pytest.raises(malcom.MalcomError, match=r"\(3, 12, 12\).*\(3, 16, 16\)"):
        detector.score(torch.zeros(2, 3, 16, 16))
