#include "rdma/driver.h"

#include <poll.h>

/*
 * A NIC that has given no completion for this long is busy with large messages or is slow, and
 * the work still queued covers a wake-up. Sleeping then leaves the CPU to the other NICs' threads
 * and, with Soft-RoCE, to the transport itself.
 */
#define SPIN_NS 200000
#define SLEEP_MS 20
#define STEPS_AT_A_TIME 64

/* After the window, a flow that has completed nothing for this long is given up. */
#define STALL_NS UINT64_C(5000000000)

static bool is_pumping(const struct vd_endpoint *end)
{
	return end->ready && (end->posts || end->pump.receives) && !end->pump.failed;
}

static bool step_all(const struct vd_endpoints *ends)
{
	bool worked = false;

	vd_for_each(end, ends)
		if (is_pumping(*end) && vd_pump_step(&(*end)->pump))
			worked = true;
	return worked;
}

static void sleep_until_completion(const struct vd_device *device, const struct vd_endpoints *ends)
{
	struct pollfd readable = { .fd = device->channel->fd, .events = POLLIN };
	struct ibv_cq *cq;
	void *cookie;

	vd_for_each(end, ends)
		if (is_pumping(*end))
			ibv_req_notify_cq((*end)->pump.cq, 0);
	/* What completed before the request raises no event. */
	if (step_all(ends) || poll(&readable, 1, SLEEP_MS) <= 0)
		return;
	if (!device->verbs->get_cq_event(device->channel, &cq, &cookie))
		device->verbs->ack_cq_events(cq, 1);
}

/* Returns after a sleep or many completions, so that the caller can look at other things. */
static void work_a_while(const struct vd_device *device, const struct vd_endpoints *ends)
{
	uint64_t idle_since_ns = 0;

	for (unsigned steps = 0;;) {
		if (step_all(ends)) {
			if (++steps == STEPS_AT_A_TIME)
				return;
			idle_since_ns = 0;
			continue;
		}

		uint64_t now_ns = vd_meter_now_ns();

		if (!idle_since_ns)
			idle_since_ns = now_ns;
		else if (now_ns - idle_since_ns > SPIN_NS)
			break;
	}
	sleep_until_completion(device, ends);
}

static bool is_sending(const struct vd_endpoints *ends, const struct vd_schedule *schedule)
{
	uint64_t now_ns = vd_meter_now_ns();

	vd_for_each(end, ends) {
		const struct vd_pump *pump = &(*end)->pump;

		if ((*end)->ready && (*end)->posts && !vd_pump_done(pump, now_ns) &&
		    (now_ns < schedule->stop_ns || now_ns - pump->last_ns < STALL_NS))
			return true;
	}
	return false;
}

static bool is_receiving(const struct vd_endpoints *ends)
{
	vd_for_each(end, ends)
		if (is_pumping(*end) && !(*end)->posts)
			return true;
	return false;
}

void vd_drive(const struct vd_device *device, const struct vd_endpoints *ends,
	      struct vd_schedule *schedule)
{
	vd_for_each(end, ends)
		if ((*end)->ready && (*end)->posts)
			vd_pump_start(&(*end)->pump, &schedule->window, schedule->stop_ns);
	while (is_sending(ends, schedule) && !schedule->over)
		work_a_while(device, ends);
	vd_for_each(end, ends)
		if ((*end)->posts)
			vd_endpoint_conclude(*end);
	sem_post(&schedule->sent);
	while (is_receiving(ends) && !schedule->over)
		work_a_while(device, ends);
	vd_for_each(end, ends)
		if (!(*end)->posts)
			vd_endpoint_conclude(*end);
}
