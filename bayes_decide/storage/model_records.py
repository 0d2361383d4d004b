"""The records of format 1 for families and their fitted densities. `format_1` has the rules for changing them."""

from bayes_decide.core.records import Record
from bayes_decide.models.adopted.estimator import Adopted, EstimatorDensity
from bayes_decide.models.adopted.from_bambi import SampledBambi
from bayes_decide.models.adopted.presampled import Presampled, PresampledDensity
from bayes_decide.models.adopted.pymc_model import Input, SampledPyMC
from bayes_decide.models.amounts.curve import Pooling, Returning, StackCurve
from bayes_decide.models.amounts.errors import ByRow, Errors
from bayes_decide.models.amounts.family import CurveDensity, CurveFamily
from bayes_decide.models.amounts.location import Effects, Line
from bayes_decide.models.amounts.scale import Scale
from bayes_decide.models.catalog import NaiveBayes, StudentT, StudentTFunction, Transformed
from bayes_decide.models.contract import Block
from bayes_decide.models.discrete import Categorical, Counts, NumberCoded
from bayes_decide.models.ellipsoids import Ellipsoids
from bayes_decide.models.feedback.coding import Coder
from bayes_decide.models.feedback.family import FeedbackDensity, FeedbackFamily
from bayes_decide.models.feedback.links import Link
from bayes_decide.models.feedback.outcomes import AdditiveOutcomes, SampledOutcomes, Scatter
from bayes_decide.models.feedback.propensity import PastActions
from bayes_decide.models.feedback.surface import Functions, Surface
from bayes_decide.models.gap_flags import GapFlags
from bayes_decide.models.gaussian.conjugate import GaussianDraws, Prior
from bayes_decide.models.gaussian.density import ExactGaussian, SampledGaussian
from bayes_decide.models.gaussian.family import Gaussian
from bayes_decide.models.gaussian.priors import NormalInverseWishart
from bayes_decide.models.histogram import Bins, Histogram, HistogramDensity
from bayes_decide.models.inference.builder import Conditioned, Regression
from bayes_decide.models.inference.class_prior_model import Pretest
from bayes_decide.models.inference.convergence import Approximation, Convergence
from bayes_decide.models.inference.nuts import Trace
from bayes_decide.models.kde import KernelDensity, KernelEstimate
from bayes_decide.models.kernel_shapes import Epanechnikov, GaussianShape, Hypercube, UserShape
from bayes_decide.models.known import Known, KnownDensity
from bayes_decide.models.mixture import EmMixture, Mixture, MixtureFunction
from bayes_decide.models.mixture_em import Components
from bayes_decide.models.neighbors import NearestNeighbors, NeighborDensity, NeighborSearch
from bayes_decide.models.polynomial import Basis, Polynomial, PolynomialCurve
from bayes_decide.models.product import Product, Redundant, WithGaps
from bayes_decide.models.pymc.density import PyMCDensity
from bayes_decide.models.pymc.family import PyMCModel
from bayes_decide.models.pymc.sampled import InferredPrior, ModelDraws
from bayes_decide.models.pymc.setup import ModelSetup
from bayes_decide.models.queries.unlabeled import Augmented
from bayes_decide.models.regression import SampledCurve
from bayes_decide.models.stack.columns import Binning, Canonical, View
from bayes_decide.models.stack.density import LazyReference, StackDensity
from bayes_decide.models.stack.donors import Donors
from bayes_decide.models.stack.family import Stack
from bayes_decide.models.stack.gaussians import Gaussians
from bayes_decide.models.stack.kernels import KernelDensities, KernelDiscriminants
from bayes_decide.models.stack.linear import Additive, Levels
from bayes_decide.models.stack.lookups import Lookup
from bayes_decide.models.stack.pool import Ensemble, Pool
from bayes_decide.models.stack.predictor import HeldOut, Predictor
from bayes_decide.models.stack.reference import Ranks, Reference
from bayes_decide.models.stack.trees import Boosted, Forest, PackedTrees
from bayes_decide.models.transformed import ColumnMaps, Log, Logit, TransformedDensity, UserMap, YeoJohnson
from bayes_decide.storage.first_stack import (
    FirstDonors,
    FirstEnsemble,
    FirstStackDensity,
    GaussianMembers,
    HistogramMembers,
    KernelDensityMembers,
    KernelDiscriminantMembers,
    Recipe,
)
from bayes_decide.tables.moments import Moments

_CATEGORICAL = "counts concentration seed draw_count"
_SAMPLER = "draws tune chains target_accept progress_bar"

MODEL_RECORDS = (
    Record("core.Augmented", Augmented, "by_em parameters shares convergence rows_used"),
    Record(
        "core.Convergence",
        Convergence,
        "r_hat ess_bulk ess_tail divergences draws bfmi at_max_depth is_mcmc",
        added={"approximation": None},
    ),
    # Blocks of columns
    Record("columns.Product", Product, "blocks derived:redundant width states"),
    Record("columns.Block", Block, "columns density scope"),
    Record("columns.Derived", Redundant, "columns sources intercept slope"),
    Record("columns.Categorical", Categorical, _CATEGORICAL),
    Record("columns.NumberCoded", NumberCoded, f"{_CATEGORICAL} values feature"),
    Record("columns.Counts", Counts, "feature total rows prior_rate seed draw_count"),
    Record("columns.GapFlags", GapFlags, "sets parents counts pooled seed draw_count"),
    Record("columns.WithGaps", WithGaps, "values flags width"),
    Record("columns.NaiveBayes", NaiveBayes, "columns default"),
    # Gaussians and their mixtures
    Record("gaussian.Gaussian", Gaussian, "covariance draws inference prior sampler_options"),
    Record("gaussian.NormalInverseWishart", NormalInverseWishart, "mean kappa nu scale"),
    Record("gaussian.Prior", Prior, "mean kappa nu scale pooled_share"),
    Record("gaussian.Moments", Moments, "count mean scatter"),
    Record("gaussian.Ellipsoids", Ellipsoids, "center scale factor dof"),
    Record("gaussian.ExactGaussian", ExactGaussian, "form prior moments seed draw_count incomplete"),
    Record("gaussian.SampledGaussian", SampledGaussian, "exact parameters diverging", added={"statistics": None}),
    Record("gaussian.Parameters", GaussianDraws, "form mean covariance chains"),
    Record(
        "mixture.Mixture",
        Mixture,
        "components covariance inference max_components max_rounds restarts sampler_options tolerance",
    ),
    Record("mixture.EmMixture", EmMixture, "mixtures form restarts regularized"),
    Record("mixture.Components", Components, "weight normals"),
    Record("mixture.MixtureFunction", MixtureFunction, "components form relative_spread"),
    # Sampled models
    Record(
        "pymc.PyMCModel",
        PyMCModel,
        f"function standardize {_SAMPLER} judge_densities sampler_options",
        added={"given": None, "method": "nuts"},
    ),
    Record(
        "pymc.PyMCDensity",
        PyMCDensity,
        "setup traces judge_densities",
        added={"prior": None, "membership": None, "unused_mix": None},
    ),
    Record(
        "pymc.Setup",
        ModelSetup,
        "functions features state_labels counts center spread filler probe probe_state",
        added={"given_rows": None, "is_made_up": False},
    ),
    Record("pymc.Conditioned", Conditioned, "function names levels"),
    Record("pymc.Pretest", Pretest, "function"),
    Record("pymc.InferredPrior", InferredPrior, "overall shares pretest log_prior"),
    Record("pymc.SampledSetup", ModelDraws, "setup traces"),
    Record("pymc.Trace", Trace, "values diverging", added={"statistics": None, "approximation": None}),
    Record("pymc.Approximation", Approximation, "method pareto_k effective_draws"),
    Record("pymc.StudentT", StudentT, f"{_SAMPLER} sampler_options"),
    Record("pymc.StudentTFunction", StudentTFunction, ""),
    Record("pymc.Regression", Regression, "function", added={"actions": ()}),
    Record("pymc.SampledCurve", SampledCurve, "density"),
    # Adopted models
    Record("adopted.Adopted", Adopted, "estimator calibrate"),
    Record(
        "adopted.Estimator",
        EstimatorDensity,
        "estimator calibration rows",
        added=dict.fromkeys(("dtypes", "held_out", "packed", "counts")) | {"is_made_of_rows": False, "is_early": True},
        extract={"packed": lambda density: density.for_file},
    ),
    Record("adopted.Presampled", Presampled, "sampled labels checksum"),
    Record("adopted.PresampledDensity", PresampledDensity, "sampled codes shares:state_shares"),
    Record("adopted.PyMC", SampledPyMC, "model posterior stats features observed outcomes inputs"),
    Record("adopted.Input", Input, "name columns whole index_range"),
    Record("adopted.Bambi", SampledBambi, "model posterior stats features levels"),
    # Histograms, kernels and neighbors
    Record("histogram.Histogram", Histogram, "bins spacing"),
    Record("histogram.Cells", HistogramDensity, "axes counts seed draw_count incomplete"),
    Record("histogram.Bins", Bins, "edges"),
    Record("kernel.KernelDensity", KernelDensity, "bandwidth kernel whiten"),
    Record(
        "kernel.Kernels",
        KernelEstimate,
        "kernel centers units bandwidth seed draw_count",
        added={"weights": None, "are_blends": False},
    ),
    Record("kernel.GaussianKernel", GaussianShape, ""),
    Record("kernel.Epanechnikov", Epanechnikov, ""),
    Record("kernel.Hypercube", Hypercube, ""),
    Record("kernel.ProductKernel", UserShape, "function"),
    Record("neighbors.NearestNeighbors", NearestNeighbors, "domain k scale"),
    Record("neighbors.Neighbors", NeighborDensity, "search origin unit k box"),
    Record("neighbors.NeighborSearch", NeighborSearch, "points state states units"),
    # Transformed columns
    Record("transformed.Transformed", Transformed, "family transform"),
    Record("transformed.TransformedDensity", TransformedDensity, "mapping inner"),
    Record("transformed.ColumnMap", ColumnMaps, "transforms:maps features"),
    Record("transform.Log", Log, ""),
    Record("transform.Logit", Logit, ""),
    Record("transform.YeoJohnson", YeoJohnson, "center unit power"),
    Record("transform.Given", UserMap, "function low high"),
    # Known distributions, and polynomials
    Record("known.Known", Known, "distributions"),
    Record("known.KnownDensity", KnownDensity, "distributions"),
    Record("polynomial.Polynomial", Polynomial, "degree prior"),
    Record("polynomial.PolynomialCurve", PolynomialCurve, "basis center spread data_root count precision noise seed"),
    Record("polynomial.Basis", Basis, "middle half_range powers"),
    # Feedback
    Record("feedback.Family", FeedbackFamily, "model"),
    Record(
        "feedback.Density",
        FeedbackDensity,
        "actions coder past outcomes has_outcomes has_overlap features states fold log",
    ),
    Record("feedback.Coder", Coder, "canonical binning has_gaps"),
    Record("feedback.PastActions", PastActions, "surfaces commonest cutoffs"),
    Record("feedback.Additive", AdditiveOutcomes, "surfaces modeled scatters"),
    Record("feedback.Sampled", SampledOutcomes, "curve states"),
    Record("feedback.Scatter", Scatter, "centers quantiles is_ratio is_signed"),
    Record("feedback.Surface", Surface, "link baseline effects"),
    Record("feedback.Functions", Functions, "coefficients trees drawn"),
    Record("feedback.Link", Link, "name start unit"),
    # Amounts
    Record("amount.Family", CurveFamily, "model"),
    Record("amount.Density", CurveDensity, "curve features"),
    Record("amount.Stack", StackCurve, "canonical scale pooling fold reach returning"),
    Record("amount.Returning", Returning, "curve columns known bits"),
    Record("amount.Scale", Scale, "amounts points bounds is_whole"),
    Record("amount.Pooling", Pooling, "members weight offset donors errors"),
    Record("amount.Errors", Errors, "spread shape by_row"),
    Record("amount.ByRow", ByRow, "binning log_spread forest unseen trust cuts"),
    Record("member.Line", Line, "view offsets slopes"),
    Record("member.Effects", Effects, "label column sums strength"),
    # The stack
    Record("stack.Stack", Stack, "draws kernel_rows weight_rows", added={"monotone": None, "positive": None}),
    Record("stack.Density", StackDensity, "predictor reference", retired="recipe"),
    Record(
        "stack.Deferred",
        LazyReference,
        "kernel_rows fitted",
        build=lambda kernel_rows, fitted: LazyReference(None, kernel_rows, fitted),
        extract={"fitted": lambda reference: reference()},
    ),
    Record(
        "stack.Predictor",
        Predictor,
        "canonical committee:ensemble donors log_shares fallback fallback_share draw_count held_out",
        added={"ignored": (), "lookups": ()},
    ),
    Record("stack.Lookup", Lookup, "category column values"),
    Record("stack.Canonical", Canonical, "width columns signs level_ranks state_ranks limits"),
    Record("stack.Binning", Binning, "edges is_category shares centers rare_levels"),
    Record("stack.Committee", Ensemble, "members pool log_shares folds rows scale_error"),
    Record(
        "stack.BinnedDonors",
        Donors,
        "binning codes weight state fold telling flags",
        added={"are_made_up": False, "unread": ()},
    ),
    Record("stack.HeldOut", HeldOut, "fold pooled_rows correction", added={"unmasked": None}),
    Record("stack.Grove", PackedTrees, "column rule leaf_value sizes is_category", retired="depths"),
    Record("member.Boosted", Boosted, "label grove:trees fold step"),
    Record("member.Forest", Forest, "grove:trees unseen shares"),
    Record("member.Additive", Additive, "label starts effects"),
    Record("member.Levels", Levels, "label column counts strength"),
    Record("member.GaussiansByFold", Gaussians, "view labels folds"),
    Record(
        "member.KernelDensities",
        KernelDensities,
        "label view metric centers state fold reach widths",
        added={"weight": None},
    ),
    Record("member.KernelDiscriminants", KernelDiscriminants, "labels view metric landmarks slopes offsets"),
    # The stack's first design, and the parts that the present one still uses
    Record(
        "stack.Stacked",
        FirstStackDensity,
        "reference panel:ensemble donors gaussian_share sample_rows kernel_rows draw_count",
        retired="recipe",
    ),
    Record("stack.Recipe", Recipe, "members member_ridge column_ridge offset_ridge"),
    Record("stack.Panel", FirstEnsemble, "views members columns log_shares pool fold_pools"),
    Record("stack.Pool", Pool, "weight offset"),
    Record("stack.Reference", Reference, "names densities weight log_shares quota", added={"spreads_copies": False}),
    Record("stack.Donors", FirstDonors, "rows numeric covariance limits"),
    Record("stack.Held", Ranks, "rank state fold"),
    Record(
        "stack.View", View, "numeric transforms category level center unit normal", added={"thin": None, "reach": None}
    ),
    Record("member.Gaussians", GaussianMembers, "labels forms priors folds quota"),
    Record("member.KernelBank", KernelDensityMembers, "label metric centers held reach"),
    Record(
        "member.KernelGaussians",
        KernelDiscriminantMembers,
        "label metric landmarks sharpness whitener center gaussians",
    ),
    Record("member.Columns", HistogramMembers, "labels bins counts"),
)
