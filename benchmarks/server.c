/* An OpenAI-style chat server whose timing is known, to measure a client's error against.
 *
 *     server [FIRST_TOKEN_MS [TOKEN_GAP_MS]]
 *
 * Token k of a reply is due FIRST_TOKEN_MS + k * TOKEN_GAP_MS after the request's last byte
 * arrived, so a late token never delays the next. GET /report says how late the server has been,
 * and starts the count again. It prints its loopback port, and exits when standard input closes.
 *
 * Linux only. It serves well-behaved clients: a body needs a Content-Length, and replies stream.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

enum {
    MAX_DESCRIPTORS = 1 << 16,
    MAX_BUFFER = 64 << 20,
    MAX_TOKENS = 1 << 20,
    DEFAULT_TOKENS = 16,
    READ_SIZE = 16 << 10,
    BATCH = 32,           /* reads or writes in a row, so that neither starves the other */
    LATEST_US = 1 << 20,  /* anything later is counted as this late */
};

/* Each is one token to GPT-2, so a client that counts for itself agrees with the usage chunk. */
static const char *const WORDS[] = {" the", " river", " runs", " past", " an", " old", " mill"};

typedef struct { char *bytes; size_t length, capacity; } Buffer;

typedef struct Connection {
    int fd;
    Buffer in, out;
    bool open, streaming, closing, blocked;
    int64_t arrived, due;
    long id, prompt_tokens, tokens, sent;
    struct Connection *before, *after;
} Connection;

typedef struct { uint64_t total; uint32_t by_microsecond[LATEST_US]; } Lateness;

static Connection connections[MAX_DESCRIPTORS];
/* Two rings in order of `due`. Within each, a newcomer nearly always belongs last. */
static Connection starting = {.before = &starting, .after = &starting, .due = INT64_MAX};
static Connection running = {.before = &running, .after = &running, .due = INT64_MAX};
static int64_t first_token_ns, token_gap_ns;
static int poller;
static long streams;
static struct {
    Lateness first, last, all;
    long requests, peak_streams;
    int64_t began_wall, began, began_cpu, ended;
} report;

static int must(int result, const char *what) {
    if (result < 0) perror(what), exit(1);
    return result;
}

static int64_t nanoseconds(struct timespec t) { return t.tv_sec * 1000000000LL + t.tv_nsec; }

static int64_t now(clockid_t clock) {
    struct timespec t;
    clock_gettime(clock, &t);
    return nanoseconds(t);
}

static void note(Lateness *lateness, int64_t ns) {
    lateness->by_microsecond[ns / 1000 < LATEST_US ? ns / 1000 : LATEST_US - 1]++;
    lateness->total++;
}

static double percentile_ms(const Lateness *lateness, unsigned percent) {
    uint64_t seen = 0;
    int us = 0;
    while ((seen += lateness->by_microsecond[us]) * 100 < lateness->total * percent) us++;
    return us / 1e3;
}

static void reserve(Buffer *buffer, size_t more) {
    if (buffer->length + more < buffer->capacity) return;
    buffer->capacity = 2 * (buffer->length + more);
    buffer->bytes = realloc(buffer->bytes, buffer->capacity);
    must(buffer->bytes ? 0 : -1, "realloc");
}

static void consume(Buffer *buffer, size_t length) {
    memmove(buffer->bytes, buffer->bytes + length, buffer->length -= length);
}

__attribute__((format(printf, 2, 3))) static void append(Buffer *buffer, const char *format, ...) {
    enum { LONGEST = 1024 };
    va_list values;
    reserve(buffer, LONGEST);
    va_start(values, format);
    buffer->length += vsnprintf(buffer->bytes + buffer->length, LONGEST, format, values);
    va_end(values);
}

static void watch(int operation, int fd, uint32_t events) {
    struct epoll_event event = {.events = events, .data.fd = fd};
    must(epoll_ctl(poller, operation, fd, &event), "epoll_ctl");
}

static void enqueue(Connection *ring, Connection *c) {
    Connection *before = ring->before;
    while (before != ring && before->due > c->due) before = before->before;
    c->before = before, c->after = before->after;
    c->after->before = before->after = c;
}

static void dequeue(Connection *c) { c->before->after = c->after, c->after->before = c->before; }

static Connection *soonest(void) {
    return starting.after->due <= running.after->due ? starting.after : running.after;
}

static void drop(Connection *c) {
    if (c->streaming) dequeue(c), streams--;
    close(c->fd);
    free(c->in.bytes), free(c->out.bytes);
    *c = (Connection){0};
}

static void flush(Connection *c) {
    ssize_t written = send(c->fd, c->out.bytes, c->out.length, MSG_NOSIGNAL);
    if (written > 0) consume(&c->out, written);
    bool blocked = c->out.length > 0, broken = written < 0 && errno != EAGAIN;
    if (broken || c->out.length > MAX_BUFFER || (c->closing && !c->streaming && !blocked)) {
        drop(c);
    } else if (blocked != c->blocked) {
        c->blocked = blocked;
        watch(EPOLL_CTL_MOD, c->fd, blocked ? EPOLLIN | EPOLLOUT : EPOLLIN);
    }
}

static void append_head(Connection *c, const char *status, const char *type) {
    append(&c->out, "HTTP/1.1 %s\r\nContent-Type: %s\r\nConnection: %s\r\n", status, type,
           c->closing ? "close" : "keep-alive");
}

static void reply(Connection *c, const char *status, const char *json) {
    append_head(c, status, "application/json");
    append(&c->out, "Content-Length: %zu\r\n\r\n%s", strlen(json), json);
}

static void append_event(Connection *c, const char *fields) {
    char event[512];
    int length = snprintf(event, sizeof event,
                          "data: {\"id\":\"chatcmpl-%016lx\",\"object\":\"chat.completion.chunk\","
                          "\"created\":1700000000,\"model\":\"timed\",%s}\n\n", c->id, fields);
    append(&c->out, "%x\r\n%s\r\n", length, event);
}

static void append_delta(Connection *c, const char *role, const char *text, const char *finish) {
    char fields[256];
    snprintf(fields, sizeof fields,
             "\"choices\":[{\"index\":0,\"delta\":{%s\"content\":\"%s\"},\"logprobs\":null,"
             "\"finish_reason\":%s}]", role, text, finish);
    append_event(c, fields);
}

static void append_ending(Connection *c) {
    char fields[256];
    snprintf(fields, sizeof fields,
             "\"choices\":[],\"usage\":{\"prompt_tokens\":%ld,\"completion_tokens\":%ld,"
             "\"total_tokens\":%ld,\"prompt_tokens_details\":{\"cached_tokens\":0}}",
             c->prompt_tokens, c->tokens, c->prompt_tokens + c->tokens);
    append_event(c, fields);
    append(&c->out, "e\r\ndata: [DONE]\n\n\r\n0\r\n\r\n");
}

/* Only the messages' words count, so /tokenize and usage agree whatever else a body holds. */
static void read_body(Connection *c, const char *at, const char *end) {
    bool in_text = false;
    c->prompt_tokens = 0, c->tokens = DEFAULT_TOKENS;
    while (at < end && (at = memchr(at, '"', end - at))) {
        const char *string = at++;
        long words = 1;
        for (; at < end && *at != '"'; at++) {
            if (*at == '\\') at++;
            else words += *at == ' ';
        }
        do at++; while (at < end && isspace((unsigned char)*at));
        if (at >= end || *at != ':') {
            c->prompt_tokens += in_text ? words : 0;
            continue;
        }
#define KEY(name) (strncmp(string, "\"" name "\"", sizeof(name) + 1) == 0)
        in_text = KEY("content") || KEY("text");
        long limit = KEY("max_tokens") || KEY("max_completion_tokens") ? atol(at + 1) : 0;
        if (limit > 0) c->tokens = limit < MAX_TOKENS ? limit : MAX_TOKENS;
    }
}

static void start_stream(Connection *c) {
    if (!report.requests++) {
        report.began_wall = now(CLOCK_REALTIME);
        report.began = report.ended = now(CLOCK_MONOTONIC);
        report.began_cpu = now(CLOCK_PROCESS_CPUTIME_ID);
    }
    if (++streams > report.peak_streams) report.peak_streams = streams;
    c->id = report.requests, c->sent = 0, c->streaming = true;
    c->due = c->arrived + first_token_ns;
    enqueue(&starting, c);
    append_head(c, "200 OK", "text/event-stream");
    append(&c->out, "Cache-Control: no-cache\r\nTransfer-Encoding: chunked\r\n\r\n");
}

static void send_report(Connection *c) {
    char json[512];
    double cpu = now(CLOCK_PROCESS_CPUTIME_ID) - report.began_cpu;
    snprintf(json, sizeof json,
             "{\"requests\":%ld,\"tokens\":%llu,\"peak_streams\":%ld,\"first_request_at\":%.6f,"
             "\"cpu_share\":%.4f,\"first_late_p50_ms\":%.3f,\"first_late_p99_ms\":%.3f,"
             "\"last_late_p50_ms\":%.3f,\"late_p50_ms\":%.3f,\"late_p99_ms\":%.3f}",
             report.requests, (unsigned long long)report.all.total, report.peak_streams,
             report.began_wall / 1e9,
             report.ended > report.began ? cpu / (report.ended - report.began) : 0,
             percentile_ms(&report.first, 50), percentile_ms(&report.first, 99),
             percentile_ms(&report.last, 50),
             percentile_ms(&report.all, 50), percentile_ms(&report.all, 99));
    memset(&report, 0, sizeof report);
    reply(c, "200 OK", json);
}

static void route(Connection *c) {
    char json[64];
#define ROUTE(line) (strncmp(c->in.bytes, line " ", sizeof(line)) == 0)
    if (ROUTE("POST /v1/chat/completions")) {
        start_stream(c);
    } else if (ROUTE("POST /tokenize") && c->prompt_tokens) {
        /* For messages only. Whoever sends a bare prompt wants token ids, and there are none. */
        snprintf(json, sizeof json, "{\"count\":%ld}", c->prompt_tokens);
        reply(c, "200 OK", json);
    } else if (ROUTE("GET /v1/models")) {
        reply(c, "200 OK", "{\"object\":\"list\",\"data\":[{\"id\":\"timed\"}]}");
    } else if (ROUTE("GET /health")) {
        reply(c, "200 OK", "{}");
    } else if (ROUTE("GET /report")) {
        send_report(c);
    } else {
        reply(c, "404 Not Found", "{\"error\":{\"message\":\"No such route.\"}}");
    }
}

/* Answers each request that is here in full, until one of them starts a stream. */
static void serve(Connection *c) {
    while (c->open && !c->streaming && !c->closing && c->in.length) {
        char *head = c->in.bytes, *blank = memmem(head, c->in.length, "\r\n\r\n", 4);
        if (!blank) return;
        head[c->in.length] = *blank = '\0';
        const char *declared = strcasestr(head, "\ncontent-length:");
        size_t length = declared ? strtoul(strchr(declared, ':') + 1, NULL, 10) : 0;
        bool closing = strcasestr(head, "\nconnection: close");
        *blank = '\r';
        char *body = blank + 4;
        if (length > c->in.length - (body - head)) return;
        c->closing = closing;
        read_body(c, body, body + length);
        route(c);
        consume(&c->in, body + length - head);
        flush(c);
    }
}

static void receive(Connection *c) {
    reserve(&c->in, READ_SIZE);
    struct iovec space = {c->in.bytes + c->in.length, c->in.capacity - c->in.length - 1};
    union { char bytes[CMSG_SPACE(sizeof(struct timespec))]; struct cmsghdr aligned; } control;
    struct msghdr message = {.msg_iov = &space, .msg_iovlen = 1,
                             .msg_control = &control, .msg_controllen = sizeof control};
    ssize_t length = recvmsg(c->fd, &message, 0);
    if (length < 0 && errno == EAGAIN) return;
    if (length <= 0 || (c->in.length += length) > MAX_BUFFER) {
        drop(c);
        return;
    }
    /* By the kernel's stamp, or a request's wait behind the rest of a burst would pass for the
     * client's error. The stamp is wall-clock time, so only its age is used. */
    struct cmsghdr *stamp = CMSG_FIRSTHDR(&message);
    int64_t age = 0;
    if (stamp) age = now(CLOCK_REALTIME) - nanoseconds(*(struct timespec *)CMSG_DATA(stamp));
    c->arrived = now(CLOCK_MONOTONIC) - (age > 0 ? age : 0);
    serve(c);
}

static void append_token(Connection *c, int64_t late) {
    note(&report.all, late);
    if (!c->sent) {
        note(&report.first, late);
        /* With the first token, as vLLM sends it: some clients stop their clock at any chunk. */
        append_delta(c, "\"role\":\"assistant\",", "", "null");
    }
    const char *word = WORDS[c->sent++ % COUNT(WORDS)];
    c->streaming = c->sent < c->tokens;
    append_delta(c, "", word, c->streaming ? "null" : "\"length\"");
    if (!c->streaming) note(&report.last, late), append_ending(c);
}

/* The write is nearly all of the cost. Overdue chunks share one, so a stall leaves no backlog. */
static void send_due_tokens(Connection *c, int64_t time) {
    dequeue(c);
    for (; c->streaming && c->due <= time; c->due += token_gap_ns) append_token(c, time - c->due);
    if (c->streaming) enqueue(&running, c);
    else streams--, report.ended = time;
    flush(c);
    serve(c);
}

static void admit(int listener) {
    for (int n = 0; n < BATCH; n++) {
        int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK);
        if (fd < 0 && (errno == EAGAIN || errno == ECONNABORTED)) return;
        if (fd >= MAX_DESCRIPTORS) errno = EMFILE, fd = -1;
        connections[must(fd, "accept")] = (Connection){.fd = fd, .open = true};
        watch(EPOLL_CTL_ADD, fd, EPOLLIN);
    }
}

static int listen_on_loopback(void) {
    int on = 1, fd = must(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), "socket");
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    /* Accepted sockets inherit both. */
    must(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "TCP_NODELAY");
    must(setsockopt(fd, SOL_SOCKET, SO_TIMESTAMPNS, &on, sizeof on), "SO_TIMESTAMPNS");
    must(bind(fd, (struct sockaddr *)&address, size), "bind");
    must(listen(fd, MAX_DESCRIPTORS), "listen");
    must(getsockname(fd, (struct sockaddr *)&address, &size), "getsockname");
    printf("%d\n", ntohs(address.sin_port));
    fflush(stdout);
    return fd;
}

int main(int count, char **arguments) {
    first_token_ns = (count > 1 ? atof(arguments[1]) : 100) * 1e6;
    token_gap_ns = (count > 2 ? atof(arguments[2]) : 10) * 1e6;
    poller = must(epoll_create1(0), "epoll_create1");
    /* A timerfd, because the kernel lets a poll's own timeout run 0.1% over. */
    int timer = must(timerfd_create(CLOCK_MONOTONIC, 0), "timerfd_create");
    int listener = listen_on_loopback();
    watch(EPOLL_CTL_ADD, STDIN_FILENO, EPOLLIN);
    watch(EPOLL_CTL_ADD, timer, EPOLLIN | EPOLLET);
    watch(EPOLL_CTL_ADD, listener, EPOLLIN);
    for (;;) {
        int64_t time = now(CLOCK_MONOTONIC);
        for (int n = 0; n < BATCH && soonest()->due <= time; n++) {
            send_due_tokens(soonest(), time);
            time = now(CLOCK_MONOTONIC);
        }
        int64_t due = soonest()->due;
        if (streams && due > time) {
            struct itimerspec alarm = {.it_value = {due / 1000000000, due % 1000000000}};
            must(timerfd_settime(timer, TFD_TIMER_ABSTIME, &alarm, NULL), "timerfd_settime");
        }
        struct epoll_event events[BATCH];
        int ready = epoll_wait(poller, events, BATCH, due > time ? -1 : 0);
        for (int n = 0; n < ready; n++) {
            int fd = events[n].data.fd;
            Connection *c = &connections[fd];
            char ignored[256];
            if (fd == STDIN_FILENO && read(fd, ignored, sizeof ignored) <= 0) return 0;
            if (fd == listener) admit(listener);
            if (c->open && events[n].events & EPOLLOUT) flush(c);
            if (c->open && events[n].events & ~EPOLLOUT) receive(c);
        }
    }
}
