# Local replacements for the public images that the manual's commands use, so that the tests need no
# registry. Each contains the real program, and starts it as the public image does.

FROM scratch AS debian
COPY --from=system /root /

FROM scratch AS distroless
COPY --from=system /root/etc/passwd /etc/

FROM debian AS busybox

FROM debian AS golang
COPY --from=goroot . /usr/local/go
COPY --from=modules . /modules
ENV PATH=/usr/local/go/bin:/usr/bin GOPROXY=file:///modules GOTOOLCHAIN=local

FROM debian AS redis
COPY --from=redis-server . /opt/redis
ENV PATH=/opt/redis/bin:/usr/bin
# The public image is built with protected mode off.
ENTRYPOINT ["sh", "-c", "exec \"$0\" \"$@\" --protected-mode no"]
CMD ["redis-server"]

FROM debian AS mysql
COPY --from=mysql-server . /opt/server
COPY --from=mysql-client . /opt/client
COPY mysql.sh /
ENV PATH=/opt/server/bin:/opt/client/bin:/usr/bin
CMD ["sh", "/mysql.sh"]

FROM debian AS kafka
COPY --from=kafka-jars . /opt/kafka/libs
COPY kafka.sh /
COPY --chmod=755 kafka-topics.sh /opt/kafka/bin/
ENV CLASSPATH=/opt/kafka/libs/*
CMD ["sh", "/kafka.sh"]
