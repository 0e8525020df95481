"""Measures of survival under a hazard that changes with time, for single rows and averaged over rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesplug.analysis.patient_paths import integrate_paths
from bayesplug.analysis.prediction_draws import Predictive
from bayesplug.model.course import Course, between, bracket


class Running:
    def at(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cumulative hazard and the log hazard, as (draws, curves, times)."""
        raise NotImplementedError

    def survival(self, times: np.ndarray) -> Iterator[np.ndarray]:
        return iter(np.moveaxis(np.exp(-self.at(times)[0]), 2, 0))

    def hazard(self, times: np.ndarray) -> Iterator[np.ndarray]:
        with np.errstate(over="ignore"):
            return iter(np.moveaxis(np.exp(self.at(times)[1]), 2, 0))

    def median(self, scale: float) -> np.ndarray:
        return between(bracket(lambda times: self.at(times)[0], np.log(2), scale), np.log(2))


@dataclass(frozen=True)
class RunningIndividuals(Running):
    course: Course

    def at(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.course.at(times)


class RunningAverage(Running):
    """The mixture of patients in proportion to `weights`. Its hazard is the average density over the average
    survival."""

    def __init__(self, predictive: Predictive, weights: np.ndarray) -> None:
        self.predictive = predictive
        self.paths = predictive.find_paths(weights)

    def at(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logs = np.array(-np.inf)
        offset = 0
        with np.errstate(all="ignore"):
            for course in self.predictive.courses(len(times), self.paths.rows, self.paths.starts):
                paths = self.paths.select_segments(offset, len(course.rows))
                offset += len(course.rows)
                cumulative, log_hazard = integrate_paths(course, paths, times)
                both = -cumulative, np.where(np.isinf(cumulative), -np.inf, log_hazard - cumulative)
                logs = np.logaddexp(
                    logs, [special.logsumexp(x, 1, paths.weights[paths.starts, None], True) for x in both]
                )
            return np.maximum(-logs[0], 0), logs[1] - logs[0]
