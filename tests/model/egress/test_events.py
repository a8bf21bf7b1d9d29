"""The reasons in the record."""

from spacebox.model.egress.events import Reason


def test_only_these_reasons_let_anything_out():
    allowing = {"allowed_address", "allowed_name", "allowed_answer", "package_index", "default_allow"}
    allowing |= {"approved", "asked_name", "asked_per_request"}
    assert {reason for reason in Reason if reason.allows} == allowing


def test_the_refusals_that_space_has_keep_its_words():
    assert {reason for reason in Reason if not reason.allows} >= {
        *("platform_guardrail", "explicit_deny", "default_deny", "authority_mismatch", "invalid_authority"),
        *("credential_material_missing", "credential_upgrade_unsupported"),
    }


def test_every_reason_has_a_line_of_its_own_that_explains_it():
    meanings = {reason.meaning for reason in Reason}
    assert len(meanings) == len(Reason)
    assert all(meaning and meaning.isprintable() for meaning in meanings)
