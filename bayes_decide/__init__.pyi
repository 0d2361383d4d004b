from .core.class_prior import ClassPrior as ClassPrior
from .core.loss import Loss as Loss
from .core.notices import Notice as Notice
from .core.notices import NotSupportedError as NotSupportedError
from .core.trials import Trials as Trials
from .decision.capacity import capacity_rule as capacity_rule
from .decision.decide import decide as decide
from .decision.minimax import empirical_rule as empirical_rule
from .decision.minimax import minimax as minimax
from .decision.rule import Rule as Rule
from .decision.samples import LinearLoss as LinearLoss
from .decision.samples import decide_samples as decide_samples
from .estimators.classifier import BayesClassifier as BayesClassifier
from .estimators.density import DensityEstimator as DensityEstimator
from .estimators.density import check_model as check_model
from .evaluation.risk import risk as risk
from .evaluation.roc import Roc as Roc
from .evaluation.roc import roc as roc
from .evaluation.roc import roc_curve as roc_curve
from .families.gaussian.family import Gaussian as Gaussian
from .families.gaussian.priors import NormalInverseWishart as NormalInverseWishart
from .families.mixture.family import Mixture as Mixture
from .families.naive_bayes import NaiveBayes as NaiveBayes
from .families.pymc_model import PyMCModel as PyMCModel
from .families.student_t import StudentT as StudentT
from .inference.builder import ModelError as ModelError

__version__: str
