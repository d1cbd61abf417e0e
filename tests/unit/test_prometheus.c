#include "support/gpu_verdict.h"

#include "diag/health.h"
#include "reports/health.h"
#include "reports/prometheus.h"

#define COUNTER(name, growth) "'ethtool/" name "': {'values': [0, " #growth "]}"
#define SERIES(counters)                                                                    \
	"'counters': {'series': [{'step': 'health', 'times_s': [0, 10], 'nics': [{'name': " \
	"'mlx5_0', 'counters': {" counters "}}]}]}"

static char *metrics_of(const struct judged *judged)
{
	return vd_prometheus_text(judged->result,
				  &(struct vd_prometheus_options){ .autopilot_node = "n1" });
}

TEST(counters_become_rates_and_shares)
{
	autojudged judged = judge_machine(
		0, SERIES("%s, %s, %s, %s, %s"), COUNTER("tx_bytes_phy", 200000000000),
		COUNTER("rx_bytes_phy", 50000000000), COUNTER("tx_prio3_pause_duration", 2500000),
		COUNTER("tx_pause_ctrl_phy", 70000), COUNTER("outbound_pci_stalled_wr", 45));
	vd_autofree char *text = metrics_of(&judged);

	assert_has(text,
		   "throughput_bytes_per_second{nic=\"mlx5_0\",direction=\"tx\"} 20000000000\n");
	assert_has(text,
		   "throughput_bytes_per_second{nic=\"mlx5_0\",direction=\"rx\"} 5000000000\n");
	assert_has(text, "vmdiag_nic_pause_ratio{nic=\"mlx5_0\",direction=\"tx\"} 0.25\n");
	assert_has(text, "pause_frames_per_second{nic=\"mlx5_0\",direction=\"tx\"} 7000\n");
	assert_has(text, "vmdiag_nic_pcie_stall_ratio{nic=\"mlx5_0\"} 0.45\n");
	assert_false(vd_has(text, "vmdiag_nic_link_errors"));
}

TEST(a_vf_exports_no_pauses_rather_than_zeroes)
{
	autojudged judged = judge_machine(
		0, SERIES("%s, %s, %s"), COUNTER("tx_vport_rdma_unicast_bytes", 200000000000),
		COUNTER("tx_bytes_phy", 0), COUNTER("tx_pause_ctrl_phy", 0));
	vd_autofree char *text = metrics_of(&judged);

	assert_has(text, "direction=\"tx\"} 20000000000\n");
	assert_false(vd_has(text, "pause"));
}

TEST(text_from_a_node_stays_inside_its_label_and_its_line)
{
	autojudged judged = judge_machine(
		VD_RULES_GPU,
		"'gpu': {'gpus': [{'busid': 'a|b;\\nc$(d)', 'name': 'x\\'} 1\\nevil \\\\', "
		"'ecc_uncorrected': 1, 'remap_pending': true}]}");
	vd_autofree char *text = metrics_of(&judged);
	vd_autohealth struct vd_health health =
		vd_health_judge(judged.result, &(struct vd_health_policy){ .level = VD_ERROR });
	vd_autofree char *line = vd_health_line(&health, 80);

	assert_has(text, "model=\"x\\\"} 1 evil \\\\\"");
	assert_has(text, "autopilot_health_checks{health=\"remapped\",node=\"n1\"");
	assert_string_equal(line, "gpu-ecc on a?b,?c?(d)");
}

TEST(congestion_drains_no_node_unless_it_is_named)
{
	autojudged judged = judge_machine(
		VD_RULES_COUNTERS, SERIES("%s, %s, %s"), COUNTER("tx_bytes_phy", 200000000000),
		COUNTER("rx_prio3_pause", 900000), COUNTER("rx_prio3_pause_duration", 5000000));
	struct vd_health_policy policy = { .level = VD_ERROR, .spare_fabric = true };
	vd_autohealth struct vd_health spared = vd_health_judge(judged.result, &policy);

	assert_int_equal(assert_found(judged.result, VD_NETWORK_PAUSING_NIC)->severity, VD_ERROR);
	assert_int_equal(spared.failures.count, 0);
	policy.named[VD_NETWORK_PAUSING_NIC] = true;

	vd_autohealth struct vd_health named = vd_health_judge(judged.result, &policy);

	assert_int_equal(named.failures.count, 1);
}

RUN_TESTS(T(counters_become_rates_and_shares), T(a_vf_exports_no_pauses_rather_than_zeroes),
	  T(text_from_a_node_stays_inside_its_label_and_its_line),
	  T(congestion_drains_no_node_unless_it_is_named))
