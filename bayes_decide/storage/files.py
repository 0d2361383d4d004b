"""One netCDF file: the posterior for ArviZ, and the model as data."""

import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from bayes_decide.core.encoding import Encoder
from bayes_decide.core.files import write_netcdf
from bayes_decide.core.labels import listed
from bayes_decide.core.notices import NotSupportedError, check_count, notify, quietly
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Array, PathLike, Vector
from bayes_decide.decision.cross_fitting import as_maker
from bayes_decide.decision.policy import Policy
from bayes_decide.decision.rule import Rule
from bayes_decide.fitted.criteria import Fitted, described
from bayes_decide.fitted.decisions import with_own_policy
from bayes_decide.fitted.model import FittedModel
from bayes_decide.models.adopted.libraries import adopted_name
from bayes_decide.models.amounts.family import CurveFamily
from bayes_decide.models.contract import leaves
from bayes_decide.models.inference.builder import function_name
from bayes_decide.models.polynomial import Polynomial, PolynomialCurve
from bayes_decide.models.queries import shape
from bayes_decide.storage.decoding import Decoder, read_arrays
from bayes_decide.storage.format_1 import BY_TAG, OPTIONS
from bayes_decide.storage.posterior import arviz_groups
from bayes_decide.storage.without_rows import summarized


@shows_progress("Saving")
def save_model(
    kind: str,
    options: dict[str, Any],
    whole: FittedModel,
    path: PathLike,
    training_rows: bool | None,
    draws: int | None,
) -> None:
    """`kind` is the name of the estimator that has these options."""
    if draws is not None:
        check_count("draws", draws, least=0)
    if isinstance(whole.policy_option, Policy) and whole.fitted_rule is None:
        with quietly():  # a policy that was set after the fit
            whole = with_own_policy(whole, whole.policy_option)
    kept = whole if training_rows else summarized(whole)
    is_made_of_rows = any(part.holds_rows for part in leaves(kept.density))
    if is_made_of_rows and training_rows is False:
        raise NotSupportedError(
            "This model is made of training rows, so it cannot be saved without.",
            "Use model='auto', or 'gaussian'.",
        )
    encoder, record = _encoder(), OPTIONS[kind]
    encoder.encode(options["model"])  # first, so that `load` can number the user's code from `model=` alone
    plain = record.write(SimpleNamespace(**_without_code(options, whole)))
    content = {"estimator": [record.tag, encoder.encode(plain)], "fit": encoder.encode(kept)}
    if encoder.code:
        probe = described(kept if whole.has_classes else whole).probe_rows()
        content["check"] = encoder.encode((probe, described(kept).fingerprint(probe)))
    rows = len(kept.rows.x)
    if is_made_of_rows and not rows:
        rows = len(whole.index)
    content["code"] = [adopted_name(code) or function_name(code) for code in encoder.code]
    write_netcdf(path, content, encoder, arviz_groups(described(whole), draws), rows)
    if rows:
        why = "as asked" if training_rows else "as the model is made of them, or must be fitted again when it is loaded"
        notify(f"{Path(path).name} holds the {rows} training rows, {why}. Share it as you would them.")


def read_saved(
    path: PathLike, model: object, class_prior: object
) -> Rule | Trials | tuple[dict[str, Any], FittedModel]:
    """A rule, trials, or an estimator's options and its fit. `model` and `class_prior` are the user's code again."""
    arrays = read_arrays(Path(path))
    content, supplied = json.loads(arrays["json"].tobytes()), _encoder()
    if model is not None and content["code"]:
        supplied.encode((model, class_prior))
    if len(supplied.code) != len(content["code"]):
        raise ValueError(
            f"{path} was fitted with your own {listed(content['code'])}, and files hold no code. "
            "Pass it again: bd.load(path, model=...), or --model FILE.py:FUNCTION. A class prior that depends "
            "on given columns goes in class_prior=."
        )
    decoder = Decoder(arrays, supplied.code)
    try:
        decoded = {name: decoder.decode(node) for name, node in content.items() if name != "code"}
    except (KeyError, TypeError) as error:
        raise ValueError(
            f"{path} holds something that this version does not know ({error}). Upgrade bayes-decide."
        ) from None
    if "rule" in decoded:
        return cast(Rule, decoded["rule"])
    if "trials" in decoded:
        return cast(Trials, decoded["trials"])
    options, fitted = vars(decoded["estimator"]), decoded["fit"]
    if "check" in decoded:
        _check_unchanged(described(fitted), content["code"], *decoded["check"])
    if "class_prior" in options:  # the file keeps these among the classifier's options
        policy = options["policy"] or options["loss"]
        fitted = replace(fitted, policy_option=policy, class_prior_option=options["class_prior"])
    elif fitted.is_of_amount:
        if options["model"] is None and isinstance(fitted.curve, PolynomialCurve):  # the default of earlier releases
            options["model"] = Polynomial()
        fitted = replace(fitted, family=CurveFamily(options["model"]))
    return options, fitted


def _encoder() -> Encoder:
    return Encoder((record for record in BY_TAG.values() if isinstance(record.kind, type)), adopted_name)


def _check_unchanged(fitted: Fitted, names: list[str], probe: Array, expected: Vector) -> None:
    changed = ValueError(
        f"{listed(names)} is not what was fitted: it gives other densities or priors. Restore it, or refit."
    )
    try:
        found = fitted.fingerprint(probe)
    except Exception as error:
        raise changed from error
    # An adopted model may work in single precision, which another processor rounds differently.
    slack = 1e-4 if isinstance(fitted, FittedModel) and not shape.has_marginal(fitted.density) else 1e-8
    if found.shape != expected.shape or not np.allclose(found, expected, slack, slack, equal_nan=True):
        raise changed


def _without_code(options: dict[str, Any], fitted: FittedModel) -> dict[str, Any]:
    """A function for the class prior or the rule gives way to what it made, and a generator to no seed."""
    if not isinstance(options["random_state"], int | np.integer):
        options = options | {"random_state": None}
    if "class_prior" not in options:
        return options
    stated, policy = fitted.class_prior_option, fitted.policy_option
    options = options | {"class_prior": fitted.class_prior if callable(stated) else stated}
    if not isinstance(policy, Policy):
        return options
    rule = as_maker(cast(Rule, fitted.fitted_rule)) if callable(policy.rule) else policy.rule
    return options | {"loss": None, "policy": replace(policy, rule=rule)}
