"""Real surya-ocr 0.6.4 on the surya venv's torch, with tiny models whose weights are set by hand.

No trained weights can be had: the detector calls the whole page one line, and the recogniser reads
it as the letter à, again and again. Run as a program, in that venv, this writes the two models.
"""

import subprocess
import sys
from pathlib import Path

_PACKAGES = (
    *("surya-ocr==0.6.4", "transformers==4.45.2", "tokenizers==0.20.3"),
    *("huggingface-hub==0.26.5", "ftfy", "wcwidth", "tabulate"),
)


def classic_venv(surya_venv):
    """A folder that holds venv/, det/ and rec/."""
    from tests.support.overlay import overlay  # not in the venv that runs this file

    def finish(folder, own):
        (own / "surya/__init__.py").touch()  # as a namespace, it would lose to Surya 2
        subprocess.run([folder / "venv/bin/python", "-I", __file__, folder], check=True)

    return overlay("classic-surya", surya_venv, _PACKAGES, finish)


def _write_models(folder):
    import torch
    from safetensors.torch import save_file
    from surya.model.detection import model as detection
    from surya.model.recognition import model as recognition
    from surya.model.recognition.processor import SuryaImageProcessor

    def zeroed(model):
        for parameter in model.parameters():
            parameter.zero_()
        return model

    torch.set_grad_enabled(False)
    config = detection.EfficientViTConfig(depths=(1, 1, 1, 1, 1), num_labels=2)
    detector = zeroed(detection.EfficientViTForSemanticSegmentation(config))
    detector.decode_head.classifier.bias[:] = torch.tensor([9.0, -9.0])
    detector.save_pretrained(folder / "det")
    size = {"height": 128, "width": 128}
    detection.SegformerImageProcessor(size=size).save_pretrained(folder / "det")

    small = {"num_hidden_layers": 1, "vocab_size": 65792, "hidden_size": 32}
    small |= {"intermediate_size": 32, "num_attention_heads": 2, "encoder_hidden_size": 32}
    config = recognition.SuryaOCRConfig(
        encoder=recognition.DonutSwinConfig(
            patch_size=16, embed_dim=16, depths=[1, 1], num_heads=[1, 2], num_kv_heads=[1, 1]
        ),
        decoder=recognition.SuryaOCRDecoderConfig(**small),
        text_encoder=recognition.SuryaOCRTextEncoderConfig(**small, query_token_count=4),
    )
    recogniser = zeroed(recognition.OCREncoderDecoderModel(config))
    recogniser.decoder.model.embed_tokens.weight[:] = 1
    recogniser.decoder.lm_head.weight[ord("à") + 3] = 1
    # Its config has no defaults, which `save_pretrained` would ask for.
    (folder / "rec").mkdir()
    config.to_json_file(folder / "rec/config.json", use_diff=False)
    save_file(recogniser.state_dict(), folder / "rec/model.safetensors", {"format": "pt"})
    SuryaImageProcessor().save_pretrained(folder / "rec")


if __name__ == "__main__":
    _write_models(Path(sys.argv[1]))
