"""Filling in a template. This loads Jinja, so a server imports it only when a page is asked for."""

from functools import cache

import jinja2

from proxy.pages.charts import Frame


def render(package: str, template: str, **values: object) -> str:
    """`template` is in the package's `templates` folder. It may extend page.html and import charts.html."""
    return _environment(package).get_template(template).render(values)


@cache
def _environment(package: str) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package), jinja2.PackageLoader("proxy.pages")]),
        autoescape=True,  # users' text must stay text
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["Frame"] = Frame
    return environment
