"""Six kinds of workload on real models, with random weights and inputs of varying size."""

from typing import Any

import peft
import torch
import torch_geometric.nn
import torchvision.models
from transformers import (
    BertConfig,
    BertModel,
    GPT2Config,
    GPT2LMHeadModel,
    LlamaConfig,
    LlamaForCausalLM,
)

Inputs = tuple[torch.Tensor, ...]


def _tokens(batch: int, length: int) -> Inputs:
    return (torch.randint(30_000, (batch, length)),)


def _between(low: int, high: int, size: float) -> int:
    return round(low + (high - low) * size)


def llama(width: int = 2048, layers: int = 8) -> Any:
    config = LlamaConfig(
        vocab_size=32_000,
        hidden_size=width,
        intermediate_size=width * 11 // 4,
        num_hidden_layers=layers,
        num_attention_heads=16,
        num_key_value_heads=8,
    )
    return LlamaForCausalLM(config).bfloat16()


class Workload:
    """It is made with the GPU as the default device."""

    batch: int
    steps_per_round: int
    model: Any

    def inputs(self, batch: int, size: float) -> Inputs:
        """`size` runs from 0, the smallest input, to 1."""
        with torch.device("cuda"):
            return self._inputs(batch, size)

    def _inputs(self, batch: int, size: float) -> Inputs:
        raise NotImplementedError

    def compute(self, inputs: Inputs) -> torch.Tensor:
        """The part of a step that a graph can hold."""
        raise NotImplementedError

    def step(self, batch: int, size: float) -> torch.Tensor:
        return self.compute(self.inputs(batch, size))

    def run(self, batch: int, sizes: list[float]) -> list[torch.Tensor]:
        return [self.step(batch, size) for size in sizes]


class Training(Workload):
    def __init__(self, model: Any) -> None:
        self.model = model.train()
        trained = [each for each in model.parameters() if each.requires_grad]
        self.optimizer = torch.optim.AdamW(trained, lr=1e-4, fused=True, capturable=True)

    def loss(self, inputs: Inputs) -> Any:
        return self.model(inputs[0], labels=inputs[0], use_cache=False).loss

    def compute(self, inputs: Inputs) -> torch.Tensor:
        self.optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            loss = self.loss(inputs)
        loss.backward()
        self.optimizer.step()
        result: torch.Tensor = loss.detach()
        return result


class Gpt2Training(Training):
    batch, steps_per_round = 8, 4

    def __init__(self) -> None:
        super().__init__(GPT2LMHeadModel(GPT2Config()))

    def _inputs(self, batch: int, size: float) -> Inputs:
        return _tokens(batch, _between(64, 1024, size))


class LoraTuning(Training):
    batch, steps_per_round = 8, 2

    def __init__(self) -> None:
        model = llama()
        model.gradient_checkpointing_enable({"use_reentrant": False, "preserve_rng_state": False})
        adapters = peft.LoraConfig(r=16, target_modules=["q_proj", "k_proj", "v_proj", "o_proj"])
        super().__init__(peft.get_peft_model(model, adapters))

    def _inputs(self, batch: int, size: float) -> Inputs:
        return _tokens(batch, _between(128, 1536, size))


class ResnetTraining(Training):
    batch, steps_per_round = 64, 4

    def __init__(self) -> None:
        super().__init__(torchvision.models.resnet50().to(memory_format=torch.channels_last))

    def _inputs(self, batch: int, size: float) -> Inputs:
        side = 64 * _between(2, 5, size)
        images = torch.randn(batch, side, side, 3).permute(0, 3, 1, 2)
        return images, torch.randint(1000, (batch,))

    def loss(self, inputs: Inputs) -> Any:
        return torch.nn.functional.cross_entropy(self.model(inputs[0]), inputs[1])


class GraphTraining(Training):
    batch, steps_per_round = 64, 4

    def __init__(self) -> None:
        super().__init__(torch_geometric.nn.GAT(128, 256, 3, 40, heads=4, add_self_loops=False))

    def _inputs(self, batch: int, size: float) -> Inputs:
        nodes = batch * _between(300, 1500, size)
        edges = torch.randint(nodes, (2, 10 * nodes))
        return torch.randn(nodes, 128), edges, torch.randint(40, (nodes,))

    def loss(self, inputs: Inputs) -> Any:
        return torch.nn.functional.cross_entropy(self.model(inputs[0], inputs[1]), inputs[2])


class Generation(Workload):
    batch, steps_per_round = 16, 1

    def __init__(self) -> None:
        self.model = llama().eval().requires_grad_(False)

    def _inputs(self, batch: int, size: float) -> Inputs:
        return _tokens(batch, _between(64, 1024, size))

    def compute(self, inputs: Inputs) -> torch.Tensor:
        logits: torch.Tensor = self.model(inputs[0], logits_to_keep=1).logits
        return logits

    def step(self, batch: int, size: float) -> torch.Tensor:
        (prompt,) = self.inputs(batch, size)
        tokens: torch.Tensor = self.model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            min_new_tokens=24,
            max_new_tokens=24,
            pad_token_id=0,
        )
        return tokens


class Server(Workload):
    """Requests go to four streams in turn, and each stream has one in flight."""

    batch, steps_per_round = 64, 16

    def __init__(self) -> None:
        self.model = BertModel(BertConfig()).bfloat16().eval().requires_grad_(False)
        self.streams = [torch.cuda.Stream() for _ in range(4)]

    def _inputs(self, batch: int, size: float) -> Inputs:
        return _tokens(batch, _between(32, 512, size))

    def compute(self, inputs: Inputs) -> torch.Tensor:
        pooled: torch.Tensor = self.model(inputs[0]).pooler_output
        return pooled

    def run(self, batch: int, sizes: list[float]) -> list[torch.Tensor]:
        answers = []
        torch.cuda.synchronize()
        for turn, size in enumerate(sizes):
            stream = self.streams[turn % len(self.streams)]
            stream.synchronize()
            with torch.cuda.stream(stream):
                answers.append(self.step(batch, size))
        torch.cuda.synchronize()
        return answers
