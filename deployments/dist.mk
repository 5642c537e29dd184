# `make dist` builds the release files in $(DIST), and `make deb` only the .deb for
# this machine's architecture. The packages need dpkg-deb.

DIST      ?= dist
PLATFORMS ?= linux_amd64 linux_arm64 darwin_amd64 darwin_arm64

HOST = $(shell go env GOHOSTOS)_$(shell go env GOHOSTARCH)
WORK = $(DIST)/work
# A Debian version must start with a digit. An untagged commit gets 0.0.0~, which sorts below any release.
DEB_VERSION = $(shell echo '$(VERSION)' | sed -E 's/^v([0-9])/\1/; t; /^[0-9]+\./!s/^/0.0.0~/')

ARCHIVES = $(PLATFORMS:%=freshet_$(VERSION)_%.tar.gz)
DEBS     = $(patsubst linux_%,freshet_$(VERSION)_%.deb,$(filter linux_%,$(PLATFORMS)))

.PHONY: dist deb always
.PRECIOUS: $(WORK)/%/freshet

dist: $(addprefix $(DIST)/,$(ARCHIVES) $(DEBS))
	cd $(DIST) && $(if $(shell command -v sha256sum),sha256sum,shasum -a 256) $(ARCHIVES) $(DEBS) > SHA256SUMS

deb: $(DIST)/freshet_$(VERSION)_$(lastword $(subst _, ,$(HOST))).deb

# Always run go build, which does its own up-to-date check.
$(WORK)/%/freshet: always
	CGO_ENABLED=0 GOOS=$(firstword $(subst _, ,$*)) GOARCH=$(lastword $(subst _, ,$*)) \
		go build -trimpath -ldflags "-s -w -X main.version=$(VERSION)" -o $@ ./cmd/freshet

$(DIST)/freshet_$(VERSION)_%.tar.gz: $(WORK)/%/freshet
	cp LICENSE $(<D)
	tar -czf $@ --owner=0 --group=0 --numeric-owner -C $(<D) freshet LICENSE

$(DIST)/freshet_$(VERSION)_%.deb: ROOT = $(WORK)/deb_$*
$(DIST)/freshet_$(VERSION)_%.deb: $(WORK)/linux_%/freshet $(WORK)/$(HOST)/freshet
	rm -rf $(ROOT)
	umask 022 && mkdir -p $(addprefix $(ROOT)/,DEBIAN etc/freshet usr/bin lib/systemd/system \
		usr/share/doc/freshet usr/share/bash-completion/completions usr/share/zsh/vendor-completions)
	install -m 755 $< $(ROOT)/usr/bin
	install -m 644 deployments/systemd/freshet.service $(ROOT)/lib/systemd/system
	install -m 600 deployments/systemd/freshet.env $(ROOT)/etc/freshet
	install -m 644 LICENSE $(ROOT)/usr/share/doc/freshet/copyright
	install -m 644 deployments/debian/conffiles $(ROOT)/DEBIAN
	install -m 755 deployments/debian/postinst deployments/debian/prerm $(ROOT)/DEBIAN
	umask 022 && $(WORK)/$(HOST)/freshet completion bash > $(ROOT)/usr/share/bash-completion/completions/freshet
	umask 022 && $(WORK)/$(HOST)/freshet completion zsh > $(ROOT)/usr/share/zsh/vendor-completions/_freshet
	sed 's/@VERSION@/$(DEB_VERSION)/; s/@ARCH@/$*/' deployments/debian/control > $(ROOT)/DEBIAN/control
	dpkg-deb --root-owner-group -Zgzip -z6 --build $(ROOT) $@
