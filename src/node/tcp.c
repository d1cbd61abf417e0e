#include "node/tcp.h"

#include "base/clock.h"
#include "base/units.h"

#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#define CHUNK_BYTES ((size_t)256 << 10)
/* Slow start and the first full queue are over by then. */
#define WARM_UP_S 0.5
#define CONNECT_S 5
/* The receiver ends the transfer by closing. This is for when it is gone. */
#define SENDER_MARGIN_S (2 * CONNECT_S + 1)
#define IO_WAIT_US 100000

#define UDP_HEADER_BYTES 28
#define SMALLEST_MTU_BYTES 68
#define PROBE_TRIES 3
#define PROBE_WAIT_MS 150
#define LARGEST_PACKET_BYTES 65535

struct stream {
	int fd;
	pthread_t thread;
	bool started;
	double start_s, end_s;
	uint64_t bytes; /* received between the two */
	bool broke;
};

static struct sockaddr_in address_of(const struct vd_interface *interface, unsigned port)
{
	return (struct sockaddr_in){ .sin_family = AF_INET,
				     .sin_port = htons((uint16_t)port),
				     .sin_addr.s_addr = inet_addr(vd_or(interface->address, "")) };
}

static void set_waits(int fd, struct timeval wait)
{
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &wait, sizeof(wait));
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &wait, sizeof(wait));
}

/* The address alone would let the routing table send by another rail. */
static int open_on(const struct vd_interface *interface, int type, unsigned *port)
{
	struct sockaddr_in address = address_of(interface, 0);
	socklen_t length = sizeof(address);
	int fd = socket(AF_INET, type | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return -1;
	setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, interface->name,
		   (socklen_t)strlen(vd_or(interface->name, "")));
	set_waits(fd, (struct timeval){ .tv_sec = CONNECT_S });
	if (bind(fd, (struct sockaddr *)&address, length) ||
	    getsockname(fd, (struct sockaddr *)&address, &length))
		vd_close_at(&fd);
	if (port)
		*port = ntohs(address.sin_port);
	return fd;
}

static int connect_to(const struct vd_tcp_run *run, int type, unsigned port)
{
	struct sockaddr_in peer = address_of(&run->to, port);
	int fd = open_on(&run->from, type, NULL);

	if (fd >= 0 && connect(fd, (struct sockaddr *)&peer, sizeof(peer))) {
		int why = errno == EINPROGRESS ? ETIMEDOUT : errno;

		vd_close_at(&fd);
		errno = why;
	}
	return fd;
}

static bool is_the_peer(const struct sockaddr_in *address, const struct vd_tcp_run *run)
{
	return address->sin_addr.s_addr == address_of(&run->from, 0).sin_addr.s_addr;
}

int vd_tcp_listen(struct vd_tcp_server *server, const struct vd_tcp_run *run, struct vd_error *err)
{
	server->tcp = open_on(&run->to, SOCK_STREAM, &server->tcp_port);
	server->udp = open_on(&run->to, SOCK_DGRAM, &server->udp_port);
	if (server->tcp < 0 || server->udp < 0 || listen(server->tcp, VD_TCP_MAX_STREAMS))
		return vd_fail(err, VD_ERR_SYSTEM, "cannot listen on %s: %m",
			       vd_or(run->to.address, "?"));
	return 0;
}

static void *receive_stream(void *data)
{
	struct stream *stream = data;
	vd_autofree char *chunk = vd_alloc(1, CHUNK_BYTES);

	for (;;) {
		ssize_t got = recv(stream->fd, chunk, CHUNK_BYTES, 0);
		double now_s = vd_now_s();

		if (now_s >= stream->end_s)
			return NULL;
		stream->broke = !got || (got < 0 && errno != EAGAIN && errno != EINTR);
		if (stream->broke)
			return NULL;
		if (got > 0 && now_s >= stream->start_s)
			stream->bytes += (uint64_t)got;
	}
}

static void *send_stream(void *data)
{
	struct stream *stream = data;
	vd_autofree char *chunk = memset(vd_alloc(1, CHUNK_BYTES), 0x5a, CHUNK_BYTES);

	while (vd_now_s() < stream->end_s) {
		if (send(stream->fd, chunk, CHUNK_BYTES, MSG_NOSIGNAL) < 0 && errno != EAGAIN &&
		    errno != EINTR)
			break;
	}
	return NULL;
}

/* Runs a thread on each stream, unless `work` is NULL, and closes them. -1 if one broke. */
static int finish(struct stream *streams, size_t count, void *(*work)(void *), double start_s,
		  double end_s)
{
	bool broke = false;

	for (struct stream *s = streams; work && s < streams + count; s++) {
		s->start_s = start_s;
		s->end_s = end_s;
		set_waits(s->fd, (struct timeval){ .tv_usec = IO_WAIT_US });
		s->started = pthread_create(&s->thread, NULL, work, s) == 0;
	}
	for (struct stream *s = streams; s < streams + count; s++) {
		if (s->started)
			pthread_join(s->thread, NULL);
		broke |= s->broke || !s->started;
		/* A reset, so that the sender's queued data does not load the next measurement. */
		setsockopt(s->fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 },
			   sizeof(struct linger));
		close(s->fd);
	}
	return broke ? -1 : 0;
}

int vd_tcp_receive(const struct vd_tcp_server *server, const struct vd_tcp_run *run, double *gbps,
		   struct vd_error *err)
{
	struct stream streams[VD_TCP_MAX_STREAMS] = { 0 };
	size_t count = 0, wanted = VD_MIN(run->streams, VD_TCP_MAX_STREAMS);
	double deadline_s = vd_now_s() + CONNECT_S, bytes = 0;

	while (count < wanted && vd_now_s() < deadline_s) {
		struct sockaddr_in peer = { 0 };
		int fd = accept4(server->tcp, (struct sockaddr *)&peer,
				 &(socklen_t){ sizeof(peer) }, SOCK_CLOEXEC);

		if (fd >= 0 && is_the_peer(&peer, run))
			streams[count++].fd = fd;
		else
			vd_close_at(&fd);
	}

	double start_s = vd_now_s() + WARM_UP_S;

	if (finish(streams, count, count == wanted ? receive_stream : NULL, start_s,
		   start_s + run->seconds) ||
	    !count)
		return vd_fail(err, VD_ERR_SYSTEM, "the connections from %s %s",
			       vd_or(run->from.address, "?"),
			       count == wanted ? "broke" : "did not arrive");
	for (size_t i = 0; i < count; i++)
		bytes += (double)streams[i].bytes;
	*gbps = vd_gbps_of(bytes, run->seconds);
	return 0;
}

int vd_tcp_send(const struct vd_tcp_run *run, unsigned port, struct vd_error *err)
{
	struct stream streams[VD_TCP_MAX_STREAMS] = { 0 };
	size_t count = 0;

	for (; count < VD_MIN(run->streams, VD_TCP_MAX_STREAMS); count++) {
		streams[count].fd = connect_to(run, SOCK_STREAM, port);
		if (streams[count].fd >= 0)
			continue;
		vd_error_set(err, VD_ERR_NODE, "cannot connect to %s: %m",
			     vd_or(run->to.address, "?"));
		finish(streams, count, NULL, 0, 0);
		return -1;
	}
	if (finish(streams, count, send_stream, 0, vd_now_s() + run->seconds + SENDER_MARGIN_S))
		return vd_fail(err, VD_ERR_SYSTEM, "cannot start the sending threads");
	return 0;
}

/* Each probe is answered with its size. An empty one ends the probing, as does silence. */
void vd_path_mtu_answer(const struct vd_tcp_server *server, const struct vd_tcp_run *run)
{
	double deadline_s = vd_now_s() + CONNECT_S;

	while (vd_now_s() < deadline_s) {
		struct sockaddr_in peer = { 0 };
		char first;
		ssize_t size = recvfrom(server->udp, &first, 1, MSG_TRUNC, (struct sockaddr *)&peer,
					&(socklen_t){ sizeof(peer) });
		uint32_t answer = htonl((uint32_t)size);

		if (size < 0 || !is_the_peer(&peer, run))
			continue;
		if (!size)
			return;
		sendto(server->udp, &answer, sizeof(answer), 0, (struct sockaddr *)&peer,
		       sizeof(peer));
		deadline_s = vd_now_s() + 2 * CONNECT_S;
	}
}

static bool passes(int fd, const char *zeroes, unsigned packet_bytes)
{
	uint32_t size = packet_bytes - UDP_HEADER_BYTES, answer;

	for (int tries = 0; tries < PROBE_TRIES; tries++) {
		/* A send may only report the ICMP error of an earlier, larger probe. */
		if (send(fd, zeroes, size, 0) < 0)
			continue;
		while (poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, PROBE_WAIT_MS) > 0) {
			if (recv(fd, &answer, sizeof(answer), 0) != sizeof(answer))
				break;
			if (ntohl(answer) == size)
				return true;
		}
	}
	return false;
}

/* By packets that may not be fragmented, since a switch with a small MTU drops them in silence. */
struct vd_int vd_path_mtu_probe(const struct vd_tcp_run *run, unsigned port)
{
	vd_autoclose int fd = connect_to(run, SOCK_DGRAM, port);
	vd_autofree char *zeroes = vd_alloc(1, LARGEST_PACKET_BYTES);
	unsigned good = SMALLEST_MTU_BYTES,
		 top = VD_MAX(VD_MIN(run->from.mtu_bytes, LARGEST_PACKET_BYTES), good);

	if (fd < 0 ||
	    setsockopt(fd, IPPROTO_IP, IP_MTU_DISCOVER, &(int){ IP_PMTUDISC_PROBE }, sizeof(int)))
		return (struct vd_int){ 0 };

	bool answered = passes(fd, zeroes, good);

	if (answered && passes(fd, zeroes, top))
		good = top;
	for (unsigned bad = top; answered && good + 1 < bad;) {
		unsigned middle = (good + bad) / 2;

		if (passes(fd, zeroes, middle))
			good = middle;
		else
			bad = middle;
	}
	for (int tries = 0; tries < PROBE_TRIES; tries++)
		send(fd, zeroes, 0, 0);
	return answered ? vd_int(good) : (struct vd_int){ 0 };
}
