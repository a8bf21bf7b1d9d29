// Hosts as people type them, and as a policy has them.

export function entryOf(text) {
  const [, scheme, host, port] = text.match(/^(?:([a-z]+):\/\/)?([^:/]*(?:\/\d+)?)(?::(\d+))?\/?$/i) ?? [
    ,
    ,
    text,
  ];
  const kind = /^[\d.]+$/.test(host)
    ? "ip"
    : /^[\d.]+\/\d+$/.test(host)
      ? "cidr"
      : host.startsWith("*")
        ? "wildcard_domain"
        : "domain";
  return { [kind]: host, ports: port && [Number(port)], protocol: scheme === "tcp" ? "tcp" : undefined };
}

export const entriesOf = (text) =>
  text
    .split(/[\s,]+/)
    .filter(Boolean)
    .map(entryOf);

export function spell(entry) {
  const place =
    (entry.domain ?? entry.wildcard_domain ?? entry.ip ?? entry.cidr) +
    (entry.ports ? `:${entry.ports}` : "");
  return [entry.methods?.join(","), (entry.protocol ? "tcp://" : "") + place, entry.path]
    .filter(Boolean)
    .join(" ");
}
