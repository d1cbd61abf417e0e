#include "base/clock.h"

#include <signal.h>
#include <time.h>

static volatile sig_atomic_t interrupted;

static double read_clock(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

double vd_now_s(void)
{
	return read_clock(CLOCK_MONOTONIC);
}

int64_t vd_now_ms(void)
{
	return (int64_t)(vd_now_s() * 1e3);
}

double vd_wall_s(void)
{
	return read_clock(CLOCK_REALTIME);
}

void vd_sleep_s(double seconds)
{
	if (!(seconds > 0))
		return;

	struct timespec left = { .tv_sec = (time_t)seconds };

	left.tv_nsec = (long)((seconds - (double)left.tv_sec) * 1e9);
	while (!interrupted && nanosleep(&left, &left) != 0)
		continue;
}

static void note_interrupt(int number)
{
	(void)number;
	interrupted = 1;
}

void vd_interrupt_catch(void)
{
	struct sigaction action = { .sa_handler = note_interrupt, .sa_flags = (int)SA_RESETHAND };

	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
}

bool vd_interrupted(void)
{
	return interrupted;
}
