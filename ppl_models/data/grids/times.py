"""The times of frames: the interval between them, and where each falls in the year and in the day.

A time is a frame's label. It is a date in some calendar or, where the calendar is None, a number.
"""

import re
from collections.abc import Iterable, Sequence
from datetime import timedelta
from functools import lru_cache
from typing import Self

import cftime
import numpy as np
from pydantic import BaseModel

from ppl_models.data.grids.dimensions import TIME, Key, labels
from ppl_models.errors import InputError

_DAY = 86_400  # seconds
_DATE = re.compile(r"(-?\d+)-(\d\d)-(\d\d)T(\d\d):(\d\d):(\d\d)")
_MONTHLY_SLACK = 3 * _DAY  # The middles and the ends of months fall on days that differ by up to this.
_SLACK = 0.01  # of any other interval, which allows for times in single precision
# A cycle is an input once its frames leave no longer gap in it than this share.
_WIDEST_GAPS = {"day of the year": 1 / 8, "hour": 0.51}


class Interval(BaseModel, frozen=True):
    """The usual step between frames: `size` months or seconds or, unless `is_dated`, units of a label."""

    size: float
    in_months: bool
    is_dated: bool

    @classmethod
    def between(cls, times: Iterable[str], calendar: str | None) -> Self | None:
        """None unless there are several."""
        if len(times := [time for time in set(times) if is_time(time, calendar)]) < 2:
            return None
        moments, in_months = [_moment(time, calendar) for time in times], False
        if calendar:
            dates = [_date(time, calendar) for time in times]
            months, days = [12.0 * date.year + date.month for date in dates], [date.day for date in dates]
            if in_months := len(set(months)) == len(dates) and np.ptp(days) * _DAY <= _MONTHLY_SLACK:
                moments = months
        size = np.quantile(np.diff(np.sort(moments)), 0.5, method="lower")
        return cls(size=size, in_months=in_months, is_dated=bool(calendar))

    def after(self, time: str, count: int, calendar: str | None) -> str:
        """The time that lies `count` intervals later. The end of a month leads to the end of another."""
        if calendar is None:
            return labels(np.round([float(time) + count * self.size], 9))[0]
        date = _date(time, calendar)
        if not self.in_months:
            return (date + timedelta(seconds=count * self.size)).isoformat()
        year, month = divmod(12 * date.year + date.month - 1 + count * int(self.size), 12)
        first = date.replace(year=year, month=month + 1, day=1)
        day = first.daysinmonth if date.day == date.daysinmonth else min(date.day, first.daysinmonth)
        return first.replace(day=day).isoformat()


class Timeline:
    """The times of some data, in which to find the frame that lies some intervals before another."""

    def __init__(self, times: Iterable[str], calendar: str | None, interval: Interval) -> None:
        self.calendar, self.interval = calendar, interval
        self.times = sorted({time for time in times if is_time(time, calendar)}, key=self._moment)
        self._moments = np.array([self._moment(time) for time in self.times])
        self._slack = _MONTHLY_SLACK if interval.in_months else _SLACK * interval.size
        if interval.in_months and (np.diff(self._moments) < 2 * _MONTHLY_SLACK).any():
            raise InputError(
                "This run takes earlier months, and the context has several times in one month. Give it one "
                "frame a month, as in training."
            )

    def earlier(self, time: str, count: int) -> str | None:
        if not is_time(time, self.calendar):
            return None
        moment = self._moment(self.interval.after(time, -count, self.calendar))
        first, last = np.searchsorted(self._moments, [moment - self._slack, moment + self._slack * 1.001])
        return min(self.times[first:last], key=lambda near: abs(self._moment(near) - moment), default=None)

    def later(self, count: int) -> np.ndarray:
        """All the times, so many intervals on, as a coordinate holds them."""
        times = [self.interval.after(time, count, self.calendar) if count else time for time in self.times]
        if self.calendar in (None, "standard"):
            return np.array(times, "datetime64[s]" if self.calendar else float)
        return np.array([_date(time, self.calendar) for time in times])

    def _moment(self, time: str) -> float:
        return _moment(time, self.calendar)


def is_time(label: str, calendar: str | None) -> bool:
    return bool(_DATE.match(label) if calendar else re.fullmatch(r"-?[\d.]+", label))


def spanned_cycles(keys: Sequence[Key], calendar: str | None) -> tuple[str, ...]:
    """Those of which the frames have seen every part."""
    turns = np.sort(_turns(keys, calendar), axis=0)
    gaps = np.diff(turns, axis=0, append=turns[:1] + 1).max(axis=0)
    return tuple(name for (name, widest), gap in zip(_WIDEST_GAPS.items(), gaps, strict=True) if gap < widest)


def phases(keys: Sequence[Key], calendar: str | None, cycles: Sequence[str]) -> np.ndarray:
    """Frames × the sine and the cosine of each cycle, which are NaN for a frame with no date."""
    angles = 2 * np.pi * _turns(keys, calendar)[:, [list(_WIDEST_GAPS).index(name) for name in cycles]]
    return np.hstack([np.sin(angles), np.cos(angles)]).astype("f4")


def _turns(keys: Sequence[Key], calendar: str | None) -> np.ndarray:
    """Frames × the shares of the year and of the day that have passed."""
    turns = np.full((len(keys), 2), np.nan)
    for row, time in enumerate(dict(key).get(TIME, "") for key in keys):
        if calendar and is_time(time, calendar):
            date = _date(time, calendar)
            days = date.replace(month=12, day=30).dayofyr + (calendar != "360_day")
            hours = (date.hour + date.minute / 60) / 24
            turns[row] = (date.dayofyr - 1 + hours) / days, hours
    return turns


@lru_cache(2**16)
def _moment(time: str, calendar: str | None) -> float:
    if calendar is None:
        return float(time)
    date = _date(time, calendar)
    return float(date.toordinal() * _DAY + 3600 * date.hour + 60 * date.minute + date.second)


def _date(time: str, calendar: str) -> cftime.datetime:
    """The standard calendar is NumPy's, which is Gregorian in every year."""
    name, parts = "proleptic_gregorian" if calendar == "standard" else calendar, _DATE.findall(time)[0]
    try:
        return cftime.datetime(*map(int, parts), calendar=name)  # type: ignore[misc, arg-type]
    except ValueError:
        raise InputError(
            f"{time} is no date in the {calendar} calendar. Give the targets and the context one calendar, "
            "as with xarray's convert_calendar."
        ) from None
