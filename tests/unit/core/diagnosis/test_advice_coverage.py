"""For each kind of incident, some test follows its advice and sees the fault go."""

import pytest

from rayledger_core.diagnosis.kinds import INCIDENT_KINDS
from tests.corpus.labels import all_cases
from tests.support.programs import CHECKOUT

SCENES = "tests/unit/core/diagnosis/test_advice_on_scenes.py"
CERTIFICATES = "tests/unit/core/diagnosis/test_certificates.py"
ROLLBACKS = "tests/unit/core/diagnosis/test_rollbacks.py"
STORAGE = "tests/unit/core/diagnosis/test_gcs_volume_and_collector.py"
SIMULATION = "tests/simulation/test_leases.py"

ON_A_STAND_IN = {
    "CertificateExpiring": (CERTIFICATES, "test_replacing_the_pods_whose_certificate_is_about_to_expire"),
    "CertificateNotIssued": (CERTIFICATES, "test_starting_cert_manager"),
    "CollectorFailing": (STORAGE, "test_correcting_the_settings_of_a_collector_that_keeps_exiting"),
    "DiagnosisFailed": (SCENES, "test_reporting_a_rule_that_raises_and_running_the_fix"),
    "EntrypointMangled": (SCENES, "test_putting_a_mangled_entrypoint_in_a_script"),
    "GcsVolumeUnavailable": (STORAGE, "test_creating_the_storage_class_that_a_claim_names"),
    "NamespaceLost": (SIMULATION, "test_a_lost_namespace_is_reported_and_the_other_managed_also_after_a_restart"),
    "NodeLost": (SCENES, "test_deleting_a_lost_node_releases_its_pods"),
    "OperatorDegraded": (SCENES, "test_removing_the_object_that_crashes_the_operator"),
    "ReleaseRolledBack": (ROLLBACKS, "test_it_stays_open_until_the_spec_is_fixed_or_retried"),
    "ReplicasFight": (SCENES, "test_leaving_the_replica_count_to_one_writer"),
    "RouteNotAccepted": ("tests/unit/core/diagnosis/test_gateways.py", "test_admitting_a_refused_route"),
    "RunOverdue": ("tests/simulation/test_cron_jobs.py", "test_freeing_the_quota_that_keeps_a_run_from_starting"),
    "SecondOperator": (SIMULATION, "test_a_stand_down_lasts_until_a_restart"),
    "ServeRegressed": (SCENES, "test_mending_the_first_suspect_of_an_outage_that_no_kind_fits"),
    "StuckInQueue": ("tests/unit/core/diagnosis/test_queues.py", "test_creating_the_queue_that_it_waits_for"),
    "SubmitterMisread": (SCENES, "test_asking_ray_about_a_job_whose_submitter_ended"),
    "Unexplained": (SCENES, "test_mending_the_sidecar_that_is_the_first_suspect_for_an_unready_pod"),
    "UpgradeCrossTalk": (SCENES, "test_letting_a_rollout_finish_after_its_config_reached_the_old_cluster"),
}


def test_every_kind_has_a_test_of_its_advice():
    """A case of the corpus names the kinds that it follows, and fails on the real cluster unless it does."""
    on_the_real_cluster = {kind for case in all_cases() for kind in case.advice}
    assert on_the_real_cluster | ON_A_STAND_IN.keys() == INCIDENT_KINDS.keys()


@pytest.mark.parametrize("kind", ON_A_STAND_IN)
def test_the_table_names_tests_that_exist(kind):
    file, test = ON_A_STAND_IN[kind]
    assert f"\ndef {test}(" in (CHECKOUT / file).read_text()
