// A sandbox's ports.

import { call, get } from "../api.js";
import { h } from "../dom.js";
import { live } from "../live.js";
import { ask, badge, button, card, empty, field, mono, table } from "../widgets.js";

export function ports(signal, box) {
  const path = `${box.path}/ports`;
  const choices = { private: "Those who have a link", public: "Everyone who knows its address" };
  const fields = () => [
    field("Port", "port", { type: "number", min: 1, max: 65535, required: true }),
    field("Open to", "visibility", { choices }),
  ];
  const open = () =>
    ask("Open a port", fields(), "Open", ({ port, visibility }) =>
      call("POST", `${path}/${Number(port)}/open`, { visibility }),
    );
  const visit = async (port) =>
    void window.open((await call("POST", `${path}/${port}/links`)).url, "_blank", "noopener,noreferrer");
  const isOpen = (each) => each.desired_state === "open";
  const columns = {
    Port: (each) => mono(each.port),
    State: (each) => badge(isOpen(each) ? each.visibility : "closed"),
    Address: (each) => each.url && mono(each.url),
    "": (each) =>
      isOpen(each) && [
        button("Visit", () => visit(each.port)),
        button("Close", () => call("POST", `${path}/${each.port}/close`), "risky"),
      ],
  };
  const none = () =>
    empty("No port has been opened", "Open one to see a web server of the sandbox's in your browser.");
  const render = ({ exposures }) => table(exposures, columns, none(), (each) => each.port);
  return card(
    [h("h2", "Ports"), button("Open a port", open, "primary")],
    live(signal, () => get(path), render),
  );
}
