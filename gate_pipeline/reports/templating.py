"""Filling an HTML template, with every value escaped."""

from collections.abc import Callable, Mapping

from gate_pipeline.reports import wording


def render_page(template: str, filters: Mapping[str, Callable[..., object]], **values: object) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # What a macro has rendered is a subclass of str, and keeps its line breaks.
        finalize=lambda value: wording.printable(value) if type(value) is str else value,
    )
    environment.filters |= {"when": wording.format_time, **filters}
    return environment.get_template(template).render(wording=wording, **values)
