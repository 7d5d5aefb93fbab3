from .two_stage import TwoStageMethod as TwoStageMethod
