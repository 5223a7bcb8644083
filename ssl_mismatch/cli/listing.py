import textwrap

from ssl_mismatch import methods
from ssl_mismatch.presets import preset_names

BACKBONES = "small_cnn, wrn_DEPTH_WIDTH (such as wrn_28_2), any timm model (such as resnet18), module:Class"


def run(command: str, arguments: list[str]) -> None:
    sections = {
        "Methods (--model)": ", ".join(methods.__all__),
        "Presets (--config)": ", ".join(preset_names()),
        "Backbones (--model.backbone)": BACKBONES,
    }
    for title, names in sections.items():
        print(
            title,
            textwrap.fill(names, 100, initial_indent="  ", subsequent_indent="  "),
            sep="\n",
            end="\n\n",
        )
