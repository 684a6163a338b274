# The image for the mode `docker`, and for `airlock serve` in a container. `airlock image` makes the same
# without a registry.
#
#   docker build --tag airlock --build-arg PACKAGES="python3-pandas git" .
ARG BASE=debian:12-slim

FROM $BASE AS build
WORKDIR /source
COPY scripts/install-packages scripts/
RUN scripts/install-packages build
COPY . .
RUN make && mkdir /installation && cp -r build/airlock build/airlock-* build/native /installation
# The packages that hold the libraries, whatever this release calls them.
RUN ldd /installation/airlock* /installation/native/*.so 2>/dev/null | awk '$3 ~ /^\// { print $3 }' | sort -u | \
    xargs realpath | sed -E 's|.*(/[^/]+/[^/]+)$|*\1|' | xargs dpkg-query --search | cut -d: -f1 | sort -u >/libraries

FROM $BASE
ARG PACKAGES=""
COPY --from=build /libraries /tmp/libraries
RUN apt-get update && \
    xargs apt-get install --yes --no-install-recommends \
        ca-certificates lua-cjson lua-yaml media-types netbase python3 tzdata $PACKAGES </tmp/libraries && \
    rm -rf /tmp/libraries /var/lib/apt/lists/* && \
    groupadd --non-unique --gid 1000 sandbox && \
    useradd --non-unique --uid 1001 --gid 1000 --create-home --shell /bin/bash sandbox && \
    install -d -m 1777 /var/lib/airlock && \
    find / -xdev -perm /6000 -exec chmod ug-s {} +
COPY --from=build /installation /usr/lib/airlock
RUN ln -s /usr/lib/airlock/airlock /usr/bin/airlock
ENTRYPOINT ["/usr/bin/airlock"]
