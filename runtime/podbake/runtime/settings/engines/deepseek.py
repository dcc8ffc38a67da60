from podbake.runtime.settings.engines import EngineKind, ModelName, RepairingSettings

# Those of vLLM's recipe for DeepSeek-OCR.
_ARGUMENTS = (
    *("--logits-processors", "vllm.model_executor.models.deepseek_ocr:NGramPerReqLogitsProcessor"),
    *("--no-enable-prefix-caching", "--mm-processor-cache-gb", "0"),
)


class DeepseekSettings(RepairingSettings):
    kind = EngineKind(
        "deepseek",
        ("deepseek-ocr", "deepseek-ocr-2", "deepseek-ai/deepseek-ocr-2"),
        served=True,
        returns=("boxes", "regions", "tables", "meta"),
        server_arguments=_ARGUMENTS,
    )

    model: ModelName = "deepseek-ai/DeepSeek-OCR-2"
