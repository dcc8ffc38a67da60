"""GlossAPI's metrics, from the verdicts on a document's pages."""

import unicodedata
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from podbake.runtime.batch.messages import Reading, ReadSettings, Verdict
from podbake.runtime.quality import count_replacements

FORMAT = 1
_ZONES = ("top", "bottom", "top_third", "middle_third", "bottom_third", "overall")
# They describe DeepSeek-OCR run in GlossAPI's own process; its readers expect the keys.
_NOT_APPLICABLE = (
    *("ocr_profile", "attn_backend", "base_size", "image_size", "crop_mode", "batch_size"),
    *("gpu_memory_utilization", "disable_fp8_kv"),
)


def model_of(verdicts: Sequence[Verdict]) -> str:
    return "+".join(sorted({verdict.first.engine for verdict in verdicts} - {""}))


def document_metrics(
    source_file: str, stem: str, verdicts: Sequence[Verdict], recipe: ReadSettings
) -> dict[str, Any]:
    """For a whole document, or for the pages of one shard."""
    readings = [r for verdict in verdicts for r in (verdict.first, verdict.repair) if r]
    render, infer = sum(r.render_sec for r in readings), sum(r.infer_sec for r in readings)
    return {
        "format": FORMAT,
        "page_count": len(verdicts),
        "model": model_of(verdicts),
        "source_file": source_file,
        "source_stem": stem,
        "source_start_page": verdicts[0].first.index + 1,
        "source_end_page": verdicts[-1].first.index + 1,
        "runtime_backend": "podbake",
        **dict.fromkeys(_NOT_APPLICABLE),
        "render_dpi": max((r.dpi for r in readings if r.dpi), default=recipe.dpi),
        "max_new_tokens": recipe.max_tokens,
        "repair_mode": "auto",
        "render_sec": round(render, 3),
        "infer_sec_total": round(infer, 3),
        "wall_time_sec": round(render + infer, 3),
        "wall_time_sec_semantics": "sum_of_page_times",
        "repair_summary": _repair_summary(verdicts),
        "unread_pages": [
            {"page_number": verdict.first.index + 1, "why": verdict.problem}
            for verdict in verdicts
            if verdict.problem is not None
        ],
        "warnings": [
            {"page_number": verdict.first.index + 1, "message": message}
            for verdict in verdicts
            for message in verdict.warnings
        ],
        "page_metrics": [_page_metrics(verdict) for verdict in verdicts],
    }


def reassembly(shards: Sequence[range]) -> dict[str, Any]:
    return {
        "reassembled_from_shards": True,
        "reassembled_shard_count": len(shards),
        "reassembled_source_ranges": [
            {"start_page": shard.start + 1, "end_page": shard.stop} for shard in shards
        ],
    }


def _repair_summary(verdicts: Sequence[Verdict]) -> dict[str, Any]:
    skipped = sum(verdict.first.outcome == "blank" for verdict in verdicts)
    stopped = sum(verdict.first.cutoff is not None for verdict in verdicts)
    repaired = sum(verdict.repaired for verdict in verdicts)
    return {
        "repair_mode": "auto",
        "pages_flagged": stopped + skipped,
        "pages_repaired": repaired,
        "plain_repairs": repaired,
        "tiled_repairs": 0,
        "pages_dropped_after_repeat_cutoff": sum(verdict.blanked for verdict in verdicts),
        "empty_pages_skipped": skipped,
        "pages_with_early_stop": stopped,
    }


def _page_metrics(verdict: Verdict) -> dict[str, Any]:
    first, repair, page = verdict.first, verdict.repair, verdict.final.page.adopt_meta()
    strategy, reason = "none", None
    if first.outcome == "blank":
        strategy, reason = "skip_empty", "empty_page"
    elif first.cutoff is not None:
        strategy, reason = "plain", "early_stop_markdown_garbage"
    metrics = {
        "page_number": first.index + 1,
        "infer_sec": round(first.infer_sec, 3),
        "raw_chars": _raw_chars(first),
        "final_chars": len(verdict.text),
        **{f"first_pass_{name}": value for name, value in _quality(first.text).items()},
        "repair_strategy": strategy,
        "repair_reason": reason,
        "repair_attempted": repair is not None,
        "repair_applied": verdict.repaired,
        "page_dropped_after_repair": verdict.blanked,
        "empty_page_skipped": first.outcome == "blank",
        "garbage_early_stop_applied": first.cutoff is not None,
        **{f"{zone}_dark_ratio": first.dark_ratios.get(zone) for zone in _ZONES},
        "unreadable_chars": count_replacements(verdict.text),
        "source": page.source,
        "angle": page.angle,
        "warnings": verdict.warnings,
        "notes": [note.model_dump() for note in page.notes],
    }
    if repair:
        metrics |= {
            "repair_infer_sec": round(repair.infer_sec, 3),
            "repair_raw_chars": _raw_chars(repair),
            "repair_final_chars": len(repair.text),
            "repair_profile": "plain_ocr",
            "repair_quality_score": _quality(repair.text)["quality_score"],
            "repair_garbage_early_stop_applied": repair.cutoff is not None,
        }
    if verdict.blanked:
        metrics["drop_reason"] = "repeat_garbage_cutoff"
    return metrics


def _raw_chars(reading: Reading) -> int:
    return int(reading.page.meta.get("raw_chars", len(reading.page.text)))


def _quality(text: str) -> dict[str, float]:
    letters, digits = sum(map(str.isalpha, text)), sum(map(str.isdigit, text))
    private = sum(unicodedata.category(c) == "Co" for c in text if c >= "\ue000")
    score = letters + 0.1 * len(text) + 0.05 * digits - 20 * private
    return {
        "quality_score": round(score, 2),
        "letters": letters,
        "digits": digits,
        "pua_chars": private,
    }


def timestamp(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
