"""Transformers and accelerate on one rank, where a loader need not know its length."""

import itertools

import pytest

from . import data

pytest.importorskip("accelerate")
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from streamloader.trainers.accelerate import Accelerator  # noqa: E402

from .transformers_ranks import trained, trainer  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")

THREE_BATCHES = {"batches_per_epoch": None, "batch_size": 10}


@pytest.mark.parametrize(("accumulated", "done"), [(1, [3, 4, 5, 6]), (2, [5, 6, 8, 9])])
def test_the_trainer_goes_on_in_the_epoch_that_it_was_in(folder, accumulated, done):
    def make():
        return data.loader(folder, "filtered", **THREE_BATCHES)

    options = {"max_steps": 8, "save_steps": 1, "gradient_accumulation_steps": accumulated}
    whole = trained(folder / "saved", make(), **options)
    assert whole == data.epochs(folder, "filtered", 4, **THREE_BATCHES)[: max(8, 6 * accumulated)]
    for step, count in enumerate(done, 3):
        path = folder / f"saved/checkpoint-{step}"
        assert trained(folder / "again", make(), path, **options) == whole[count:]


@pytest.mark.parametrize(("before", "done", "after"), [(4, 3, 8), (4, 10, 10), (8, 3, 4)])
def test_the_trainer_passes_over_nothing_with_another_batch_size(folder, before, done, after):
    first = trained(folder, data.loader(folder, "indexed", batch_size=before), max_steps=done)
    loader, path = data.loader(folder, "indexed", batch_size=after), folder / f"checkpoint-{done}"
    rest = trained(folder / "again", loader, path, num_train_epochs=4)
    assert len(first + rest) == 4 * len(loader)
    seen = list(itertools.chain(*first, *rest))
    assert seen == list(itertools.chain(*data.epochs(folder, "indexed", 5)))[: len(seen)]


def test_the_trainer_names_a_way_past_a_state_that_does_not_fit(folder):
    trained(folder, data.loader(folder, "streamed"), max_steps=7)
    loader, path = data.loader(folder, "streamed", seed=1), folder / "checkpoint-7"
    with pytest.raises(ValueError, match="ignore_data_skip=True"):
        trained(folder / "again", loader, path)
    rest = trained(folder / "again", loader, path, ignore_data_skip=True)
    assert rest[:5] == data.epochs(folder, "streamed", 2, seed=1)[5:]


def test_the_trainer_uses_a_collator_that_it_is_given(folder):
    def collate(samples):
        return transformers.default_data_collator(samples[::-1])

    seen = trained(folder, data.loader(folder, "indexed"), collator=collate, num_train_epochs=1)
    assert seen == [batch[::-1] for batch in data.epochs(folder, "indexed", 1)]


def test_the_trainer_says_what_a_loader_lacks(folder):
    with pytest.raises(ValueError, match='output="torch"'):
        trainer(folder).evaluate(data.validation(folder, output="numpy"))
    with pytest.raises(ValueError, match="leave out metadata=False"):
        trainer(folder).evaluate(data.validation(folder, metadata=False))


@pytest.mark.parametrize("done", [1, 2, 3])
def test_accelerate_knows_the_last_batch_and_loses_none_by_that(folder, done):
    accelerator = Accelerator(cpu=True)
    loader, seen = accelerator.prepare(data.loader(folder, "filtered", **THREE_BATCHES)), []
    for batch in loader:
        seen.append(batch["number"].tolist())
        assert accelerator.gradient_state.end_of_dataloader == (len(seen) == 3)
        if len(seen) == done:
            accelerator.save_state(folder / "saved")
            break
    accelerator = Accelerator(cpu=True)
    loader = accelerator.prepare(data.loader(folder, "filtered", **THREE_BATCHES))
    accelerator.load_state(folder / "saved")
    rest = itertools.islice((b["number"].tolist() for _ in range(2) for b in loader), 6 - done)
    assert [*seen, *rest] == data.epochs(folder, "filtered", 2, **THREE_BATCHES)


def test_accelerate_does_not_lose_the_batch_that_it_drew_ahead_of_a_break(folder):
    def cut_short(loader):
        return [b["number"].tolist() for _ in range(3) for b in itertools.islice(loader, 2)]

    prepared = Accelerator(cpu=True).prepare(data.endless_with_no_length(folder))
    assert cut_short(prepared) == cut_short(data.endless_with_no_length(folder))
    assert prepared.state_dict(gather=True) == [prepared.state_dict()]


def test_accelerate_goes_on_with_training_that_was_left_but_not_with_evaluation(folder):
    def two_batches_of_each(saved=None):
        accelerator, seen = Accelerator(cpu=True), []
        loaders = accelerator.prepare(data.loader(folder, "indexed"), data.validation(folder))
        if saved:
            accelerator.load_state(saved)
        for loader in loaders:
            for batch in itertools.islice(loader, 2):
                seen.append(batch["number"].tolist())
                if loader is loaders[0]:
                    accelerator.backward(torch.ones((), requires_grad=True))
        accelerator.save_state(folder / "saved")
        return seen

    first, second = two_batches_of_each(), two_batches_of_each(folder / "saved")
    assert first[:2] + second[:2] == data.epochs(folder, "indexed", 1)[:4]
    assert second[2:] == first[2:]


@pytest.mark.parametrize("kind", ["indexed", "filtered"])
@pytest.mark.parametrize("skipped", [1, 2, 3])
def test_accelerate_reads_past_batches_where_no_state_was_loaded(folder, kind, skipped):
    options = THREE_BATCHES | {"batch_size": 13 if kind == "indexed" else 10}
    accelerator = Accelerator(cpu=True)
    loader = accelerator.prepare(data.loader(folder, kind, **options))
    loader.set_epoch(1)
    rest = [batch["number"].tolist() for batch in accelerator.skip_first_batches(loader, skipped)]
    assert rest == data.epochs(folder, kind, 2, **options)[3 + skipped :]


def test_accelerate_restores_a_loader_that_is_prepared_after_load_state(folder):
    accelerator = Accelerator(cpu=True)
    batches = iter(accelerator.prepare(data.loader(folder, "indexed")))
    next(batches)
    accelerator.save_state(folder / "early")
    expected = [batch["number"].tolist() for batch in batches]
    accelerator = Accelerator(cpu=True)
    accelerator.load_state(folder / "early")
    loader = accelerator.prepare(data.loader(folder, "indexed"))
    assert [batch["number"].tolist() for batch in loader] == expected
