"""A resumed Lightning run goes on where its Trainer's counters say.

Lightning loads a loader's state only from some checkpoints, and a sampler's never.
"""

from dataclasses import dataclass

from raydata.core.errors import UsageError
from raydata.training.compat import call_stack
from raydata.training.compat.pickles import LoadsOldPickles
from raydata.training.epoch.cursor import EpochCursor
from raydata.training.epoch.plan import Position


@dataclass(frozen=True)
class TrainerCounters:
    """These are a Trainer's counters. As a resumed run begins, they are still the checkpoint's."""

    resuming: bool
    continues: bool  # it goes on counting the batches of that epoch
    epochs: int  # that it has finished
    in_epoch: bool  # the next one was begun
    steps: int  # of the latest epoch
    total_steps: int
    at_last_batch: bool
    knows_batch_ended: bool  # its totals show that the checkpoint is from the end of a batch

    def place(self, length: int) -> tuple[int, int]:
        """Return the epoch to give next and the steps taken of it, in epochs of `length` steps."""
        epochs, steps, before = self.epochs, self.steps, self.total_steps - self.steps
        if not (self.resuming and steps):
            return epochs, 0
        if self.at_last_batch:
            # Otherwise it returns to the unfinished epoch, of which nothing is left.
            if not self.in_epoch or (self.continues and self.knows_batch_ended):
                return epochs + self.in_epoch, 0
            return epochs, length
        if self.in_epoch or before == epochs * length:
            # Its count of this epoch's steps began anew if an earlier resume did not continue.
            since = self.total_steps - epochs * length
            return epochs, since if steps < since <= length else steps
        # It was stopped by `max_steps`, and took that for the end of the epoch.
        return (epochs - 1, steps) if self.continues else (epochs, 0)


def _counters() -> TrainerCounters | None:
    if (trainer := call_stack.lightning_trainer()) is None:
        return None
    loop = trainer.fit_loop
    epochs, batches = loop.epoch_progress.current, loop.epoch_loop.batch_progress
    steps = batches.current.processed
    return TrainerCounters(
        resuming=getattr(loop, "is_resuming", loop.restarting),
        continues=loop.restarting,
        epochs=epochs.processed,
        # After a resume from an epoch's last batch, `started` stays one too low.
        in_epoch=epochs.started > epochs.processed or batches.current.completed < steps,
        steps=steps,
        total_steps=batches.total.processed,
        at_last_batch=batches.is_last_batch,
        knows_batch_ended=batches.total.completed == batches.total.processed - 1,
    )


class LightningAwareCursor(EpochCursor, LoadsOldPickles):
    """This cursor starts its first pass under a Trainer where that Trainer stands."""

    _followed_lightning = False
    _checkpoint_counters: TrainerCounters | None = None

    def note_pass_requested(self) -> None:
        """Read a resuming Trainer's counters, which it has reset by the pass's first batch."""
        if not (self._followed_lightning or self._checkpoint_counters):
            counters = _counters()
            self._checkpoint_counters = counters if counters and counters.resuming else None

    def _move_to_next_pass(self) -> None:
        super()._move_to_next_pass()
        if not (self._followed_lightning or self.schedule.evaluate) and (now := _counters()):
            self._followed_lightning = True
            self._follow(self._checkpoint_counters or now, now)

    def _follow(self, trainer: TrainerCounters, now: TrainerCounters) -> None:
        epoch, steps = trainer.place(whole := self.steps_per_epoch())
        if now.epochs > trainer.epochs:  # it has gone on to the next epoch without a batch
            epoch, steps = now.epochs, 0
        if self.loaded_state is None:
            if steps or not self.program_sets_epochs:
                self.move(Position(epoch))
                self.move(self.plan().after(steps))
        elif self.loaded_state.get("ended") and steps:  # it expects more of the epoch that is over
            self.move(Position(self.loaded_state["epoch"] - 1, finished=True))
        elif self.start.seen and trainer.at_last_batch:  # `limit_train_batches` ended that epoch
            self.move(Position(self.start.epoch + 1))
        elif self.start.seen and self.loaded_state.get("round_size", 0) < self.plan().round_size:
            if trainer.steps + len(self.plan()) <= whole:
                return
            raise UsageError(
                "Lightning counts batches itself, and would cut this epoch short now that a step "
                "takes more samples. Resume with the same devices and batch size, or from a "
                "checkpoint at the end of an epoch."
            )
