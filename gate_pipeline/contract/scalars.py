"""The small value types that contracts are made of. Each is parsed from text, as it was written."""

import re
from datetime import date
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from typing import Annotated, Any, Literal, TypeVar
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag

from gate_pipeline.errors import did_you_mean

T = TypeVar("T")
Severity = Literal["block", "waivable", "quarantine", "warn"]
Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]


def _amount(text: str) -> str:
    text = text.replace(" ", "")
    if not re.fullmatch(r"\d+(\.\d+)?%?", text, re.ASCII):
        raise ValueError(f"'{text}' is neither a number nor a percentage like 0.5%.")
    return text


def _allowance(text: str) -> str:
    if "." in text and not text.endswith("%"):
        raise ValueError(f"'{text}' is not a number of rows. For a share of the rows, write it like 0.5%.")
    return text


def _percentage(text: str) -> str:
    if not text.endswith("%"):
        raise ValueError(f"'{text}' needs a percent sign, like 20%.")
    return text


def _share(text: str) -> str:
    if text.endswith("%") and fraction(text) > 1:
        raise ValueError(f"'{text}' is more than 100%.")
    return text


def fraction(amount: str) -> Fraction:
    """`20%` as exactly one fifth; a plain number as itself."""
    return Fraction(amount[:-1]) / 100 if amount.endswith("%") else Fraction(amount)


def allowed_amount(amount: str | None, whole: int | Fraction) -> Fraction:
    """How much of `whole` an amount permits, unrounded."""
    if amount is None:
        return Fraction(0)
    return fraction(amount) * whole if amount.endswith("%") else fraction(amount)


def is_number(text: str) -> bool:
    try:
        number = Decimal(text)
        # Beyond any double, and 1e999999999 would take gigabytes to write out.
        return number.is_finite() and abs(number.adjusted()) < 400
    except InvalidOperation:
        return False


def _zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError, RecursionError):  # Each part of the name is imported as a package.
        hint = did_you_mean(name, sorted(available_timezones()))
        hint = hint if "Did you" in hint else " Use a name like Europe/Oslo."
        raise ValueError(f"'{name}' is not a time zone.{hint}") from None
    return name


def _day(value: Any) -> Any:
    # Pydantic alone would read a bare number as seconds since 1970.
    if isinstance(value, str):
        try:
            return date.fromisoformat(value)
        except ValueError:
            raise ValueError(f"'{value}' is not a date like 2026-10-01.") from None
    return value


def _clock(text: str) -> str:
    match = re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(:00)?", text, re.ASCII)
    if not match:
        raise ValueError(f"'{text}' is not a time of day like 09:00. It is read in the contract's timezone.")
    return f"{match[1]:0>2}:{match[2]}"


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Text = Annotated[str, Field(min_length=1)]
Count = Annotated[int, Field(ge=0)]
Positive = Annotated[int, Field(gt=0)]
Amount = Annotated[str, AfterValidator(_amount)]
Allowance = Annotated[Amount, AfterValidator(_allowance), AfterValidator(_share)]
Percentage = Annotated[Amount, AfterValidator(_percentage)]
Share = Annotated[Percentage, AfterValidator(_share)]
Zone = Annotated[str, AfterValidator(_zone)]
Day = Annotated[date, BeforeValidator(_day)]
Clock = Annotated[str, AfterValidator(_clock)]
Texts = Annotated[tuple[str, ...], BeforeValidator(as_list)]
Names = Annotated[tuple[Text, ...], BeforeValidator(as_list), Field(min_length=1)]

# One value for every constraint of a block, or a map by constraint. Tags in <> never show in errors.
PerConstraint = Annotated[
    Annotated[T, Tag("<one>")] | Annotated[dict[str, T], Tag("<map>")],
    Discriminator(lambda value: "<map>" if isinstance(value, dict) else "<one>"),
]
