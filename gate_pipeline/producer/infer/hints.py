"""What a column's name suggests. A hint only ever chooses among readings that all of its values allow."""

import re
from dataclasses import dataclass


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_MONEY = _set(
    "amount amt price cost fee fees total subtotal balance revenue salary tax vat fare tip charge refund "
    "payment spend income wage usd eur gbp betrag preis montant prix importe precio"
)
_COUNT = _set("count cnt qty quantity units clicks views visits items rows cents age year")
_KEY = _set("id key uuid guid pk ref reference number no nr num sku")
_CODE = _set(
    "zip zipcode postcode postal plz phone mobile tel telephone fax ssn iban isbn ean upc gtin barcode sku "
    "code version fips pin"
)
_DATED = _set("date day dt on dob datum")
_CATEGORY = _set(
    "status state type kind category class segment tier level country currency region channel method plan "
    "priority stage department brand product colour color platform"
)
_PROSE = _set("note notes comment comments description message text title subject remark remarks memo body")
_PERSONAL = _set(
    "email mail phone mobile tel telephone fax ssn nino passport iban dob birth birthday birthdate surname "
    "firstname lastname fullname forename username nickname login password secret token address street zip "
    "zipcode postcode postal ip latitude longitude lat lon lng salary gender sex ethnicity race religion diagnosis"
)
_PEOPLE = _set(
    "first last full given family middle customer client user employee patient person contact owner author "
    "manager agent assignee driver student member holder cardholder recipient sender buyer seller rep doctor by"
)


@dataclass(frozen=True)
class Hints:
    words: tuple[str, ...]

    @staticmethod
    def of(name: str) -> "Hints":
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
        return Hints(tuple(re.findall(r"[^\W\d_]+", spaced.lower())))

    def _any(self, among: frozenset[str]) -> bool:
        return not among.isdisjoint(self.words)

    def _last(self, among: frozenset[str]) -> bool:
        return not among.isdisjoint(self.words[-1:])

    @property
    def key(self) -> bool:
        return self._last(_KEY)

    @property
    def count(self) -> bool:
        return self._any(_COUNT)

    @property
    def money(self) -> bool:
        return self._any(_MONEY) and not (self.key or self.count or self.code or self.dated or "rate" in self.words)

    @property
    def code(self) -> bool:
        """Whether its digits are a code and not a quantity, so that a later one may start with a zero."""
        return self._last(_CODE) or (self.key and self._any(_CODE | {"account", "card"}) and "id" not in self.words)

    @property
    def dated(self) -> bool:
        return self._last(_DATED) or self.words[:1] == ("date",)

    @property
    def category(self) -> bool:
        return self._last(_CATEGORY) or (self._any(_CATEGORY) and self.words[-1] in ("name", "code"))

    @property
    def prose(self) -> bool:
        return self._last(_PROSE)

    def personal(self, type_: str) -> bool:
        """Whether a column of this name and type is likely to hold personal data."""
        is_name = self.words[-1:] == ("name",) and (len(self.words) == 1 or self._any(_PEOPLE))
        if type_ == "string" and (is_name or self._last(_PEOPLE)):
            return True
        id_number = self.key and self.code and self._any(_set("card account national social tax"))
        attribute = self._any(_PERSONAL) and not (self.category or self.count)
        return type_ != "boolean" and (attribute or id_number)
