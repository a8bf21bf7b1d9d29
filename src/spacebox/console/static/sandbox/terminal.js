// A shell in the sandbox, on xterm.js. It lives on when the page is left, and is joined again.

import { Refusal, call, fromBase64 } from "../api.js";
import { fill, h, sleep } from "../dom.js";
import { actions, button, card, empty, muted } from "../widgets.js";

const SHELL = ["sh", "-c", 'exec "$(command -v bash || echo sh)" -l'];
const INPUT_BYTES = 32768;
const OPTIONS = {
  fontFamily: 'ui-monospace, "SF Mono", Menlo, Consolas, "DejaVu Sans Mono", monospace',
  fontSize: 13,
  scrollback: 5000,
  theme: { background: "#0e1116", foreground: "#dde2ea" },
  linkHandler: { activate() {} },
};

async function sessionFor(box, screen) {
  const stored = `spacebox.terminal ${box.id}`;
  const known = sessionStorage.getItem(stored);
  const rejoined =
    known &&
    (await call("POST", `${box.path}/sessions/${known}:renew`).catch((error) =>
      error.status >= 400 && error.status < 500 ? null : Promise.reject(error),
    ));
  if (rejoined && rejoined.state !== "closed") return rejoined;
  const made = await call("POST", `${box.path}/terminal-sessions`, {
    command: SHELL,
    size: { cols: screen.cols, rows: screen.rows },
  });
  sessionStorage.setItem(stored, made.id);
  return made;
}

/** One connection. It gives true if the shell has ended. */
function converse(signal, { attach }, screen, place, say) {
  const address = new URL(
    attach.url + (place.id ? `?last_event_id=${place.id}` : ""),
    location.origin.replace(/^http/, "ws"),
  );
  const socket = new WebSocket(address);
  const send = (frame) => socket.readyState === WebSocket.OPEN && socket.send(JSON.stringify(frame));
  const resize = () => send({ type: "resize", cols: screen.cols, rows: screen.rows });
  let [seq, outcome, listeners] = [0, false, []];

  function type(text) {
    const data = new TextEncoder().encode(text);
    for (let start = 0; start < data.length; start += INPUT_BYTES) {
      send({
        type: "input",
        seq: ++seq,
        data_base64: btoa(String.fromCharCode(...data.subarray(start, start + INPUT_BYTES))),
      });
    }
  }

  socket.onopen = () => send({ type: "attach", token: attach.token });
  socket.onmessage = ({ data }) => {
    const frame = JSON.parse(data);
    place.id = frame.id ?? place.id;
    if (frame.data_base64) screen.write(fromBase64(frame.data_base64));
    if (frame.type === "process_started") {
      resize();
      listeners = [screen.onResize(resize), screen.onData(type)];
      say("Connected. Shift+Tab leaves the terminal.");
    }
    if (frame.type === "process_exited" || (frame.type === "closed" && frame.reason === "revoked"))
      outcome = true;
    if (frame.type === "error" && !frame.retryable && !("seq" in frame)) outcome = new Refusal(frame.message);
  };
  signal.addEventListener("abort", () => socket.close());
  return new Promise((resolve, reject) => {
    socket.onclose = () => (
      listeners.forEach((each) => each.dispose()),
      outcome instanceof Error ? reject(outcome) : resolve(outcome)
    );
  });
}

async function run(signal, box, screen, status) {
  const say = (...content) => fill(status, muted(content[0]), content.slice(1));
  const again = (label) =>
    button(label, () => (screen.reset(), screen.focus(), void run(signal, box, screen, status)));
  const place = {};
  say("Connecting…");
  while (!signal.aborted) {
    try {
      const session = await sessionFor(box, screen);
      if (place.session !== (place.session = session.id)) delete place.id;
      if (await converse(signal, session, screen, place, say)) {
        sessionStorage.removeItem(`spacebox.terminal ${box.id}`);
        return say("The shell has ended.", again("New shell"));
      }
    } catch (error) {
      if (![0, 503].includes(error.status)) return say(error.message, again("Try again"));
    }
    say("Connecting again…");
    await sleep(1, signal);
  }
}

export function terminal(signal, box) {
  const status = actions();
  const frame = h("iframe.terminal", { src: "/console/static/terminal.html", title: "Terminal", onload });
  const element = card([h("h2", "Terminal"), status], frame);

  function onload() {
    const { Terminal, FitAddon, document: inside } = frame.contentWindow;
    if (!Terminal || !FitAddon) {
      return fill(
        element,
        empty(
          "This server lacks xterm.js",
          "`spacebox setup` fetches it. A fleet's control takes it from the package node-xterm.",
        ),
      );
    }
    const [screen, fitter] = [new Terminal(OPTIONS), new FitAddon.FitAddon()];
    screen.loadAddon(fitter);
    screen.open(inside.body);
    screen.attachCustomKeyEventHandler((event) => {
      const leaves = event.key === "Tab" && event.shiftKey;
      if (leaves) (event.preventDefault(), document.querySelector(".tabs [aria-current]").focus());
      return !leaves;
    });
    fitter.fit();
    frame.contentWindow.addEventListener("resize", () => fitter.fit());
    screen.focus();
    run(signal, box, screen, status);
  }

  return element;
}
