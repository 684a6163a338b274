#include "net/server/listen.h"

#include <fcntl.h>
#include <netdb.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

enum { STREAM = SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK };

static int listen_at(const struct addrinfo *address)
{
    auto_close int fd = socket(address->ai_family, STREAM, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, address->ai_addr, address->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0)
        return -1;
    return take_fd(&fd);
}

int listen_tcp(const char *host, const char *port, struct error *err)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *addresses;
    int status = getaddrinfo(host, port, &hints, &addresses);
    if (status != 0)
        return error_set(err, EINVAL, "cannot find the address of '%s': %s", host, gai_strerror(status));
    int fd = -1;
    for (const struct addrinfo *each = addresses; each && fd < 0; each = each->ai_next) {
        fd = listen_at(each);
        if (fd >= 0)
            break;
        error_format_errno(err, "listen on %s port %s", host, port);
        /* Taking a name's next address would let two servers answer to the same name and port. */
        if (err->number == EADDRINUSE)
            break;
    }
    freeaddrinfo(addresses);
    return fd;
}

static bool is_stale_socket(const struct sockaddr_un *address)
{
    struct stat status;
    if (lstat(address->sun_path, &status) < 0 || !S_ISSOCK(status.st_mode))
        return false;
    auto_close int probe = socket(AF_UNIX, STREAM, 0);
    return probe >= 0 && connect(probe, (const struct sockaddr *)address, sizeof *address) < 0 &&
           errno == ECONNREFUSED;
}

int listen_unix(const char *directory, const char *name, struct error *err)
{
    auto_close int parent = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (parent < 0)
        return error_errno(err, "open '%s'", directory);
    /* An address holds only 107 bytes, so the directory is named by its descriptor. */
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int length = snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s", parent, name);
    if (length < 0 || (size_t)length >= sizeof address.sun_path)
        return error_set(err, ENAMETOOLONG, "the socket's name '%s' is too long", name);
    if (is_stale_socket(&address) && unlinkat(parent, name, 0) < 0)
        return error_errno(err, "replace '%s/%s'", directory, name);

    /* The file takes its mode from the socket, so it is never open to others. */
    auto_close int fd = socket(AF_UNIX, STREAM, 0);
    if (fd < 0 || fchmod(fd, S_IRUSR | S_IWUSR) < 0 ||
        bind(fd, (const struct sockaddr *)&address, sizeof address) < 0 || listen(fd, SOMAXCONN) < 0)
        return error_errno(err, "listen on '%s/%s'", directory, name);
    return take_fd(&fd);
}

bool local_tcp_address(int socket, char text[ADDRESS_TEXT_SIZE])
{
    struct sockaddr_storage address = {0};
    socklen_t length = sizeof address;
    char host[64];
    char port[8];
    if (getsockname(socket, (struct sockaddr *)&address, &length) < 0 || address.ss_family == AF_UNIX ||
        getnameinfo((struct sockaddr *)&address, length, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return false;
    bool brackets = address.ss_family == AF_INET6;
    return snprintf(text, ADDRESS_TEXT_SIZE, brackets ? "[%s]:%s" : "%s:%s", host, port) > 0;
}
