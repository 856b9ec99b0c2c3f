# The sidecar. It does not run as root, and writes only to /var/lib/signalbox and /tmp.
FROM rust:1.100-bookworm AS build
WORKDIR /source
ENV SIGNALBOX_CACHE=/cache
COPY scripts/setup scripts/
# The image needs ONNX Runtime and no Envoy.
RUN SIGNALBOX_ENVOY=unused scripts/setup build runtime
COPY . .
RUN cargo build --release --locked --package signalbox \
    && install -D target/release/signalbox /out/bin/signalbox \
    && install -D /cache/lib/libonnxruntime.so /out/lib/libonnxruntime.so

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libgomp1 libopenblas0-pthread \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 65532 -g 65532 /var/lib/signalbox
COPY --from=build /out/ /usr/local/
ENV SIGNALBOX_ONNXRUNTIME=/usr/local/lib/libonnxruntime.so \
    SIGNALBOX_CACHE=/var/lib/signalbox/cache \
    SIGNALBOX_STATE_DIR=/var/lib/signalbox/state
USER 65532:65532
EXPOSE 8081
ENTRYPOINT ["signalbox"]
CMD ["serve", "--config=/etc/signalbox/signalbox.yaml", "--listen=0.0.0.0:8081"]
