const tab = crypto.randomUUID();

function throwUnreachable() {
  throw Object.assign(new Error("The site cannot be reached."), { isUnreachable: true });
}

export async function request(path, body) {
  const options = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ tab, ...body }),
    keepalive: true,
  };
  const response = await fetch(`api/${path}`, options).catch(throwUnreachable);
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  const text = typeof detail === "string" ? detail : `The site refused (${response.status}).`;
  throw Object.assign(new Error(text), { conflict: response.status === 409 });
}

export const api = async (path, body) => (await request(path, body)).json().catch(throwUnreachable);
