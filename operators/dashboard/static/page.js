// Every page works without this file. It signs in from a link, and refreshes a page while it is visible.
'use strict';

const REFRESH_MS = 10_000;

// tidyAddress takes what is good for one use out of the address bar and the history, and returns the token.
function tidyAddress() {
  const url = new URL(location.href);
  const token = new URLSearchParams(url.hash.slice(1)).get('token');
  if (token !== null) url.hash = '';
  url.searchParams.delete('done');
  url.searchParams.delete('count');
  history.replaceState(null, '', url);
  return token;
}

function signInFromLink() {
  const token = tidyAddress();
  const form = document.getElementById('sign-in');
  if (token && form) {
    form.elements.token.value = token;
    form.submit();
  }
}

// inUse reports whether new content would take away the focus, a selection or an open stack trace.
function inUse(main) {
  return Boolean(main.querySelector(':focus, :active, details[open]')) || !getSelection().isCollapsed;
}

function keepFresh(toggle) {
  const main = document.getElementById('main');
  let timer, loading = false, loadedAt = Date.now();
  const wanted = () => sessionStorage.getItem('live') !== 'off';

  function show(state) {
    toggle.dataset.state = toggle.textContent = wanted() ? state : 'Paused';
    toggle.setAttribute('aria-pressed', wanted());
  }

  async function load() {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(3 * REFRESH_MS) });
    if (response.status === 401) return 'Signed out';
    const fresh = new DOMParser().parseFromString(await response.text(), 'text/html').getElementById('main');
    if (!fresh) return 'Offline';
    if (!inUse(main)) main.replaceChildren(...fresh.childNodes);
    return 'Live';
  }

  // Every request is billed, so a hidden or paused page has no timer at all.
  async function refresh() {
    clearTimeout(timer);
    if (loading || document.hidden || !wanted()) return;
    const wait = loadedAt + REFRESH_MS - Date.now();
    if (wait > 0 || inUse(main)) {
      if (wait <= 0) show('Held');
      timer = setTimeout(refresh, Math.max(wait, 1000));
      return;
    }
    loading = true;
    const state = await load().catch(() => 'Offline');
    loading = false;
    loadedAt = Date.now();
    show(state);
    if (state !== 'Signed out') refresh();
  }

  toggle.addEventListener('click', () => {
    sessionStorage.setItem('live', wanted() ? 'off' : 'on');
    loadedAt = 0;
    show('Live');
    refresh();
  });
  document.addEventListener('visibilitychange', refresh);
  toggle.hidden = false;
  show('Live');
  refresh();
}

signInFromLink();
addEventListener('hashchange', signInFromLink);
const toggle = document.getElementById('live');
if (toggle) keepFresh(toggle);
