# From the repository's root: docker build -f deployments/Dockerfile -t freshet:dev .
FROM --platform=$BUILDPLATFORM golang:1.27 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION=dev
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /freshet ./cmd/freshet

FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /freshet /usr/bin/freshet
# The user ID is numeric so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
WORKDIR /etc/freshet
EXPOSE 8470
ENTRYPOINT ["/usr/bin/freshet"]
CMD ["run"]
