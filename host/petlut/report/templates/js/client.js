// Requests to report/server.py, and the line in which the page says how they went.
function say(text, tone = "") {
  Object.assign(byId("message"), { textContent: text, className: tone });
}

// A refusal is thrown, with the server's words and `status`; `stopped` are the words for a server that has gone.
// One that was started again on the same port has another secret, and so answers 403.
async function post(action, request, stopped) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(request) };
  const response = await fetch(action, options).catch(() => null);
  if (!response || response.status === 403) throw Object.assign(new Error(stopped), { stopped: true });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response.json();
}
