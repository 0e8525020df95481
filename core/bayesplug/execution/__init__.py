"""Independent fits, run in parallel, resumed after an interruption, and never lost when they fail.

    def means(model, backend, settings):                  # runs in a worker
        posterior = Session(model, backend, settings).sample()
        return {name: draws.mean() for name, draws in posterior.draws.items()}

    tasks = [Task.of(model, name, means, label=name) for name in ("stan", "numpyro")]
    with Workers(scheduler) as workers:
        for result in workers.run(tasks):                 # one Result for each task, in order
            print(result.label, result.failure or result.value)

`scheduler` is None for local processes, a Dask scheduler's address, or a concurrent.futures.Executor.

A task's `work` is any function of (model, backend, settings); bind further arguments with functools.partial. It
returns plain data: dicts, lists, tuples, numbers, text and NumPy arrays. The default, `draws_of`, returns all the
draws. `settings.cores` is the task's share of the cores, and all else in `settings` is as given, so tasks that need
independent streams need different seeds.

`run` may be called again within the block, and finds its workers warm. Results stay on disk until the block ends
well: a block that is interrupted and entered again repeats only what had not finished.
"""

from bayesplug.execution.task import Result, Task, Work, draws_of
from bayesplug.execution.workers import Scheduler, Workers

__all__ = ["Result", "Scheduler", "Task", "Work", "Workers", "draws_of"]
