// Calls to the server, with the token that the page was opened with.

const address = new URL(location);
if (address.searchParams.has("token")) {
  // It survives a reload of this tab, and stays out of bookmarks and shared screens.
  sessionStorage.setItem("token", address.searchParams.get("token"));
  history.replaceState(null, "", address.pathname + address.hash);
}

/** The answer of the about route, which is fetched before anything is drawn. */
export const about = {};

class ApiError extends Error {
  constructor({ code, message, problems = [] }) {
    super(message);
    Object.assign(this, { code, problems });
  }
}

/** A GET, or a POST if there is a body. With a revision, the server refuses if the file has moved on from it. */
export async function call(route, body, revision, renames) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("token")}`, "Content-Type": "application/json" };
  if (revision) headers["If-Match"] = revision;
  if (renames) headers.Renames = encodeURIComponent(JSON.stringify(renames));
  const options = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) };
  const response = await fetch(`/api/v1/${route}`, options).catch(() => {
    throw new ApiError({ code: "STOPPED", message: "The server has stopped. Run acp-adapter web again." });
  });
  const data = await response.json();
  if (!response.ok) throw new ApiError(data.error);
  return { data, revision: response.headers.get("ETag") };
}
