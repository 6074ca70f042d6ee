"""A summary as text and as HTML."""

import html
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from jaxerm.inference.summary import Summary

_LONGEST = 200  # coefficients shown


def as_text(summary: "Summary") -> str:
    rows = _cells(summary)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)]).rstrip() for row in rows
    ]
    return "\n".join([_title(summary), "", *lines, "", *_measures(summary), *_notes(summary)])


def as_html(summary: "Summary") -> str:
    def line(row: list[str], tag: str) -> str:
        name, *numbers = map(html.escape, row)
        cells = "".join(f'<{tag} style="text-align: right">{number}</{tag}>' for number in numbers)
        return f'<tr><th style="text-align: left">{name}</th>{cells}</tr>'

    head, *body = _cells(summary)
    footer = "<br>".join(map(html.escape, [*_measures(summary), *_notes(summary)]))
    # These classes keep a notebook from reading a name such as "$10 to $20" as mathematics.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><table><caption>{html.escape(_title(summary))}</caption>'
        f"<thead>{line(head, 'th')}</thead><tbody>{''.join(line(row, 'td') for row in body)}</tbody></table>"
        f"<p>{footer}</p></div>"
    )


def _title(summary: "Summary") -> str:
    return f"{'Penalised l' if summary.assumptions.penalised else 'L'}inear model, loss {summary.fit.loss!r}"


def _listed(summary: "Summary") -> np.ndarray:
    """The coefficients that are worth a line: of a long penalised fit, only those that are not 0."""
    coef = np.asarray(summary.coef)
    return np.flatnonzero((coef != 0) | (not summary.assumptions.penalised) | (len(coef) <= 30))


def _cells(summary: "Summary") -> list[list[str]]:
    columns = {"estimate": (summary.coef, ".6g")}
    if summary.covariance is not None:
        letter, tail, ends = "zt"[summary.uses_t], 50 * (1 - summary.level), np.asarray(summary.conf_int)
        columns |= {
            "std. error": (summary.std_error, ".5g"),
            letter: (summary.statistic, ".4g"),
            f"P(>|{letter}|)": (summary.p_value, ".3g"),
            f"{tail:.4g}%": (ends[:, 0], ".5g"),
            f"{100 - tail:.4g}%": (ends[:, 1], ".5g"),
        }
    numbers = [(np.asarray(values), form) for values, form in columns.values()]
    names, aliased, rows = summary.names, np.asarray(summary.aliased), [["", *columns]]
    for j in _listed(summary)[:_LONGEST]:
        cells = ["aliased", *[""] * (len(columns) - 1)] if aliased[j] else [f"{v[j]:{form}}" for v, form in numbers]
        rows.append([names[j] if names[j].isprintable() else repr(names[j]), *cells])
    return rows


def _measures(summary: "Summary") -> Iterator[str]:
    plan = summary.assumptions
    meaning = f", with weights as {'frequencies' if plan.frequencies else 'precisions'}" * plan.weighted
    yield f"Observations:       {summary.observations:.10g}{meaning}"
    if plan.penalised and np.isfinite(summary.df):
        yield f"Effective degrees of freedom: {summary.df:.5g}"
    if not np.isnan(summary.deviance):
        yield f"Null deviance:      {summary.null_deviance:.7g} on {summary.df_null:.7g} degrees of freedom"
        yield f"Residual deviance:  {summary.deviance:.7g} on {summary.df_residual:.7g} degrees of freedom"
    if plan.likelihood:
        yield f"Dispersion:         {summary.dispersion:.7g} ({plan.dispersion.replace('unit', 'fixed')})"
    if not np.isnan(summary.log_likelihood):
        yield f"Log-likelihood:     {summary.log_likelihood:.7g}   AIC: {summary.aic:.7g}   BIC: {summary.bic:.7g}"
    if plan.clustered:
        yield f"Standard errors:    clustered ({plan.errors}), in {summary.clusters:.0f} clusters"
    elif plan.errors is not None:
        yield "Standard errors:    " + (f"robust ({plan.errors})" if plan.sandwich else f"{plan.errors} information")


def _notes(summary: "Summary") -> Iterator[str]:
    plan, listed = summary.assumptions, len(_listed(summary))
    if zeros := len(summary.coef) - listed:
        yield f"Coefficients that are 0, and not shown: {zeros}."
    if listed > _LONGEST:
        yield f"Coefficients beyond the first {_LONGEST}, for which see to_frame(): {listed - _LONGEST}."
    if np.any(summary.aliased):
        yield "An aliased column is a combination of earlier ones. The estimates are those of the model without it."
    if plan.penalised:
        yield "No standard errors or p-values: a penalty biases the estimates, and may have chosen the columns, so the"
        yield "usual tests do not hold. erm.bootstrap shows how much the estimates vary."
    elif plan.errors is None:
        yield "No standard errors or p-values: the loss has a kink, so it has no curvature. Use erm.bootstrap."
    elif np.isnan(np.asarray(summary.std_error)[~np.asarray(summary.aliased)]).any():
        cause = "no degrees of freedom are left" if summary.df_residual <= 0 else "the loss is not curved at this fit"
        yield f"No standard errors or p-values: {cause}."
    if not plan.likelihood:
        yield "No deviance or AIC: the loss is not the likelihood of a family."
    elif np.isnan(summary.log_likelihood) and not summary.dispersion > 0:
        yield "No log-likelihood or AIC: the fit is exact, so it has no dispersion."
    elif np.isnan(summary.log_likelihood):
        yield "No log-likelihood or AIC: the family has no known density with this dispersion and these weights."
