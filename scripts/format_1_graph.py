"""How twotower/model/format-1-user.onnx was made. That file must not change, so this is a record.

It traces the user tower of format 1, and turns its weights into inputs of any size.
"""

import onnx
import torch

from twotower.model.architecture import FORMAT_1
from twotower.model.export import UserGraph, write_graph
from twotower.model.user_encoder import FORMAT_1_GRAPH
from twotower.model.user_tower import UserTower

network = UserGraph(UserTower(11, 31, FORMAT_1))
for tensor in network.state_dict().values():
    tensor.copy_(torch.rand_like(tensor))  # the export would merge weights that are equal
inputs, axes = network.examples()
write_graph(FORMAT_1_GRAPH, network, inputs, axes | {"vectors": [0, 1, 2]})

model = onnx.load(FORMAT_1_GRAPH)
for weight in model.graph.initializer:
    shape = [None] * len(weight.dims)
    model.graph.input.append(
        onnx.helper.make_tensor_value_info(weight.name, weight.data_type, shape)
    )
model.graph.ClearField("initializer")
model.graph.output[0].type.tensor_type.ClearField("shape")
onnx.save(model, FORMAT_1_GRAPH)
