"""Model functions for `ipuopts fit`. The real architectures are built from their configs, with no download."""

import torch
from torch import nn

BERT_SIZES = {
    "base": {},
    "large": {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16, "intermediate_size": 4096},
}


def _bert(task, size, config):
    import transformers

    # With a padding token and no mask, transformers 4 reads the tokens' values, which PopTorch refuses.
    model = getattr(transformers, task)(transformers.BertConfig(pad_token_id=None, **BERT_SIZES[size]))
    return model.half(), (torch.zeros(config.micro_batch_size, config.extra.get("sequence", 128), dtype=torch.long),)


def bert_base_pretraining(config):
    return _bert("BertForPreTraining", "base", config)


def bert_large_pretraining(config):
    return _bert("BertForPreTraining", "large", config)


def bert_base_squad(config):
    return _bert("BertForQuestionAnswering", "base", config)


def bert_large_squad(config):
    return _bert("BertForQuestionAnswering", "large", config)


def vit_b16(config):
    import transformers

    model = transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=10))
    return model.half(), (torch.zeros(config.micro_batch_size, 3, 224, 224).half(),)


def _seq2seq(model, config, name="input_ids", features=None):
    tokens = torch.zeros(config.micro_batch_size, 32, dtype=torch.long)
    return model, {name: tokens if features is None else features, "decoder_input_ids": tokens, "use_cache": False}


def mt5_small(config):
    import transformers

    return _seq2seq(transformers.MT5ForConditionalGeneration(transformers.MT5Config()), config)


def t5_base(config):
    import transformers

    sizes = transformers.T5Config(d_model=768, d_ff=3072, num_layers=12, num_heads=12)
    return _seq2seq(transformers.T5ForConditionalGeneration(sizes), config)


def whisper_tiny(config):
    import transformers

    model = transformers.WhisperForConditionalGeneration(transformers.WhisperConfig(encoder_layers=4, decoder_layers=4))
    model.eval()  # in training, transformers 4 draws whether to drop each layer
    return _seq2seq(model, config, "input_features", torch.zeros(config.micro_batch_size, 80, 3000))


def _convolution(inputs, outputs, kernel, stride=1):
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.conv1, self.bn1 = _convolution(inputs, width, 1)
        self.conv2, self.bn2 = _convolution(width, width, 3, stride)
        self.conv3, self.bn3 = _convolution(width, 4 * width, 1)
        self.downsample = nn.Sequential(*(_convolution(inputs, 4 * width, 1, stride) if inputs != 4 * width else ()))

    def forward(self, x):
        narrow = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())).relu()
        return (self.bn3(self.conv3(narrow)) + self.downsample(x)).relu()


class ResNet(nn.Module):
    """The usual module names, so that splits such as layer3/2 mean what they do elsewhere."""

    def __init__(self, depths=(3, 4, 6, 3)):
        super().__init__()
        self.conv1, self.bn1 = _convolution(3, 64, 7, 2)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        inputs = 64
        for level, depth in enumerate(depths):
            width = 64 << level
            rest = [Bottleneck(4 * width, width, 1) for _ in range(depth - 1)]
            self.add_module(f"layer{level + 1}", nn.Sequential(Bottleneck(inputs, width, 2 if level else 1), *rest))
            inputs = 4 * width
        self.fc = nn.Linear(inputs, 1000)

    def forward(self, x):
        x = self.maxpool(self.bn1(self.conv1(x)).relu())
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


def resnet50(config):
    return ResNet(), (torch.zeros(config.micro_batch_size, 3, 224, 224),)


def resnet101(config):
    return ResNet((3, 4, 23, 3)), (torch.zeros(config.micro_batch_size, 3, 224, 224),)


class Stack(nn.Module):
    """An embedding of 100 x width, blocks of 2 x width x width, and a head of 10 x width."""

    def __init__(self, width=100, depth=6):
        super().__init__()
        self.embedding = nn.Embedding(100, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width, bias=False), nn.ReLU(), nn.Linear(width, width, bias=False))
            for _ in range(depth)
        )
        self.head = nn.Linear(width, 10, bias=False)

    def forward(self, tokens):
        x = self.embedding(tokens)
        for block in self.blocks:
            x = block(x)
        return self.head(x)


def stack(config):
    model = Stack(config.extra.get("width", 100), config.extra.get("depth", 6))
    return model, (torch.zeros(config.micro_batch_size, dtype=torch.long),)
