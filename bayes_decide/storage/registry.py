"""The only classes that a model file can name.

A tag and its record's field names are part of the file format. To rename either, or to add a field with no
default, raise FORMAT and migrate older files in `storage.files`.
"""

from typing import Any

from bayes_decide.core.class_prior import ClassPrior
from bayes_decide.core.costs import Amount
from bayes_decide.data.batches import Batches
from bayes_decide.data.moments import Moments
from bayes_decide.data.schema import Schema
from bayes_decide.data.statistics import Statistics
from bayes_decide.data.training import Training
from bayes_decide.decision.capacity import CapacityRule
from bayes_decide.decision.minimax import FittedRule
from bayes_decide.decision.neyman_pearson import NeymanPearsonRule
from bayes_decide.decision.rule import BayesRule
from bayes_decide.decision.samples import LinearLoss
from bayes_decide.decision.simple_rules import MostProbableRule, PriorRule, ThresholdRule
from bayes_decide.estimators.classifier import BayesClassifier
from bayes_decide.estimators.density import DensityEstimator
from bayes_decide.estimators.regressor import BayesRegressor, RegressionFit
from bayes_decide.families.catalog.naive_bayes import NaiveBayes
from bayes_decide.families.columns import categorical, counts
from bayes_decide.families.compose import monotone as transforms
from bayes_decide.families.compose import product, transformed
from bayes_decide.families.compose.screening import Derived
from bayes_decide.families.gaussian.conjugate import Prior
from bayes_decide.families.gaussian.density import ExactGaussian, SampledGaussian
from bayes_decide.families.gaussian.family import Gaussian
from bayes_decide.families.gaussian.predictive import Parameters
from bayes_decide.families.gaussian.priors import NormalInverseWishart
from bayes_decide.families.known import family as known
from bayes_decide.families.mixture.em import Components
from bayes_decide.families.mixture.family import EmMixture, Mixture
from bayes_decide.families.mixture.model import MixtureFunction
from bayes_decide.families.nonparametric import kernel_shapes as kernels
from bayes_decide.families.nonparametric import neighbors
from bayes_decide.families.nonparametric.bins import Bins
from bayes_decide.families.nonparametric.histogram import Cells
from bayes_decide.families.nonparametric.histogram_family import Histogram
from bayes_decide.families.nonparametric.kde import Kernels
from bayes_decide.families.nonparametric.kde_family import KernelDensity
from bayes_decide.families.nonparametric.neighbor_search import NeighborSearch
from bayes_decide.families.numerics.ellipsoids import Ellipsoids
from bayes_decide.families.pymc.density import PyMCDensity
from bayes_decide.families.pymc.family import PyMCModel
from bayes_decide.families.pymc.setup import Setup
from bayes_decide.families.pymc.student_t import StudentT, StudentTFunction
from bayes_decide.families.regression.basis import Basis
from bayes_decide.families.regression.polynomial import Polynomial, PolynomialCurve
from bayes_decide.families.regression.sampled import SampledCurve
from bayes_decide.families.stack.donors import Donors
from bayes_decide.families.stack.family import Stack, Stacked
from bayes_decide.families.stack.members.gaussians import Gaussians
from bayes_decide.families.stack.members.histograms import Columns
from bayes_decide.families.stack.members.kernels import KernelBank, KernelGaussians
from bayes_decide.families.stack.panel import Panel
from bayes_decide.families.stack.pool import Pool
from bayes_decide.families.stack.ranking import Held
from bayes_decide.families.stack.reference import Reference
from bayes_decide.families.stack.view import View
from bayes_decide.fitted.model import Fit
from bayes_decide.inference.builder import Regression
from bayes_decide.inference.nuts import Trace

_GROUPS: dict[str, list[Any]] = {
    "core": [Amount, ClassPrior, Schema, Training, Fit, RegressionFit, Batches, Statistics, LinearLoss],
    "rule": [BayesRule, FittedRule, PriorRule, MostProbableRule, ThresholdRule, NeymanPearsonRule, CapacityRule],
    "estimator": [BayesClassifier, DensityEstimator, BayesRegressor],
    "columns": [
        product.Product,
        product.Block,
        Derived,
        categorical.Categorical,
        categorical.NumberCoded,
        counts.Counts,
        NaiveBayes,
    ],
    "gaussian": [
        Gaussian,
        NormalInverseWishart,
        Prior,
        Moments,
        Ellipsoids,
        ExactGaussian,
        SampledGaussian,
        Parameters,
    ],
    "mixture": [Mixture, EmMixture, Components, MixtureFunction],
    "pymc": [PyMCModel, PyMCDensity, Setup, Trace, StudentT, StudentTFunction, Regression, SampledCurve],
    "histogram": [Histogram, Cells, Bins],
    "kernel": [
        KernelDensity,
        Kernels,
        kernels.GaussianKernel,
        kernels.Epanechnikov,
        kernels.Hypercube,
        kernels.ProductKernel,
    ],
    "neighbors": [neighbors.NearestNeighbors, neighbors.Neighbors, NeighborSearch],
    "transformed": [transformed.Transformed, transformed.TransformedDensity, transformed.ColumnMap],
    "transform": [transforms.Log, transforms.Logit, transforms.YeoJohnson, transforms.Given],
    "known": [known.Known, known.KnownDensity],
    "polynomial": [Polynomial, PolynomialCurve, Basis],
    "stack": [Stack, Stacked, Panel, Pool, Reference, Donors, Held, View],
    "member": [Gaussians, KernelBank, KernelGaussians, Columns],
}
CLASSES = {f"{group}.{kind.__name__}": kind for group, kinds in _GROUPS.items() for kind in kinds}
TAGS = {kind: tag for tag, kind in CLASSES.items()}
