"""`paddle.inference` on oarlock. `oarlock.compat` serves it under that name.

predictor = create_predictor(Config("inference.pdmodel", "inference.pdiparams"))
predictor.get_input_handle("x").copy_from_cpu(image)
predictor.run()
answer = predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()
"""

from oarlock.inference._config import Config, PrecisionType
from oarlock.inference._predictor import DataType, Predictor, Tensor, create_predictor

__all__ = ["Config", "DataType", "PrecisionType", "Predictor", "Tensor", "create_predictor"]
