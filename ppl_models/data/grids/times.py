"""The times of frames: the interval between them, and where each falls in the year and in the day."""

from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Self

import cftime
import numpy as np
from pydantic import BaseModel

from ppl_models.data.grids.dimensions import TIME, Key, in_time, labels

_DAY, _MONTH = 86_400, 30.44 * 86_400  # seconds
_SECONDS = "seconds since 1970-01-01"
# A cycle is an input once its frames leave no longer gap in it than this share.
_WIDEST_GAPS = {"day of the year": 1 / 8, "hour": 0.51}


class Interval(BaseModel, frozen=True):
    """The usual step between frames: `size` months, or seconds, or without a `calendar`, of their labels."""

    size: float
    in_months: bool
    calendar: str | None

    @classmethod
    def between(cls, times: Iterable[str], calendar: str | None) -> Self:
        moments = [
            cftime.date2num(_date(t, calendar), _SECONDS) if calendar else float(t) for t in set(times)
        ]
        size = float(np.quantile(np.diff(np.sort(np.array(moments, float))), 0.5, method="lower"))
        months = round(size / _MONTH) if calendar else 0
        in_months = bool(months and abs(size - months * _MONTH) < 2.5 * _DAY)
        return cls(size=months if in_months else size, in_months=in_months, calendar=calendar)

    def after(self, time: str, count: int) -> str:
        """The label of the frame that lies `count` intervals later."""
        if self.calendar is None:
            return labels(np.round([float(time) + count * self.size], 9))[0]
        date = _date(time, self.calendar)
        if not self.in_months:
            return (date + timedelta(seconds=count * self.size)).isoformat()
        year, month = divmod(12 * date.year + date.month - 1 + count * int(self.size), 12)
        first = date.replace(year=year, month=month + 1, day=1)
        return first.replace(day=min(date.day, first.daysinmonth)).isoformat()

    def earlier(self, keys: Sequence[Key], count: int, among: Iterable[str]) -> list[Key]:
        """Each frame's key `count` intervals before. A month is the one `among` some, whatever its day."""
        months = {time[:7]: time for time in among} if self.in_months else {}
        times = [self.after(dict(key)[TIME], -count) for key in keys]
        return [
            tuple((dict(key) | {TIME: months.get(time[:7], time)}).items())
            for key, time in zip(keys, times, strict=True)
        ]

    def values(self, times: Sequence[str]) -> np.ndarray:
        """Labels as a coordinate holds them."""
        if self.calendar is None:
            return np.array(times, float)
        if self.calendar == "standard":
            return np.array(times, "datetime64[ns]")
        return np.array([_date(time, self.calendar) for time in times])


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
    for row, time in enumerate(dict(key).get(TIME, "0") for key in keys):
        if calendar and in_time(time)[1]:
            date = _date(time, calendar)
            days = date.replace(month=12, day=30).dayofyr + (calendar != "360_day")
            hours = (date.hour + date.minute / 60) / 24
            turns[row] = (date.dayofyr - 1 + hours) / days, hours
    return turns


def _date(time: str, calendar: str) -> cftime.datetime:
    """The standard calendar is NumPy's, which is Gregorian in every year."""
    calendar = "proleptic_gregorian" if calendar == "standard" else calendar
    return cftime.datetime.strptime(time[:19], "%Y-%m-%dT%H:%M:%S", calendar)
