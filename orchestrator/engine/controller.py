"""Ray Tune's controller, adapted to a stream of jobs that may go on for days.

It overrides private methods, which is one reason why Ray's minor version is pinned.
"""

from typing import Any

from ray.tune import TuneError
from ray.tune.execution.tune_controller import TuneController
from ray.tune.experiment import Trial


class Controller(TuneController):
    def abort(self, trial_id: str) -> None:
        """End a trial that may never answer. The searcher is not told."""
        self._schedule_trial_stop(self.get_trial(trial_id), exception=TuneError("Aborted"))

    def add_trial(self, trial: Trial) -> None:
        # Jobs write nothing there, and a folder each would pile up on every node.
        assert trial.storage
        trial.relative_logdir = trial.storage.trial_dir_name = "job"  # type: ignore[assignment]
        super().add_trial(trial)

    def checkpoint(self, *args: Any, **options: Any) -> None:
        """The workspace holds the state, so Tune has nothing to keep."""

    def _update_trial_queue(self, *args: Any, **options: Any) -> bool:
        # Tune's own wait for a suggestion releases no actor meanwhile.
        return super()._update_trial_queue(blocking=False)

    def _maybe_cache_trial_actor(self, trial: Trial) -> bool:
        """Keep every actor for one step. Tune discards it whenever another one is starting."""
        shape, cache = trial.placement_group_factory, self._actor_cache
        room = cache.num_cached_objects + 1
        cache.increase_max(shape, room)
        try:
            return super()._maybe_cache_trial_actor(trial)
        finally:
            cache.decrease_max(shape, room)

    def _maybe_reuse_cached_actor(self, trial: Trial) -> bool:
        """Tune would drop a trial's own starting actor, so with short trials none ever starts."""
        if trial in self._trial_to_actor:
            return trial in self._resetting_trials
        return super()._maybe_reuse_cached_actor(trial)

    def _maybe_add_actors(self) -> None:
        """An actor that no new job has taken gives its devices back at once."""
        super()._maybe_add_actors()
        self._cleanup_cached_actors(force_all=True)

    def on_step_end(self) -> None:
        """Forget ended trials, which would make each step slower and the driver larger."""
        self._cleanup_stopping_actors()
        for ended in (self._stopped_trials, self._failed_trials):
            for trial in ended - self._trial_to_actor.keys():
                if trial in self._staged_trials:
                    self._unstage_trial_with_resources(trial)
                self._trials.remove(trial)
                for kept in (ended, self._live_trials, self._trials_to_cache):
                    kept.discard(trial)
