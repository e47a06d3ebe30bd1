// Keeps the token, and the secrets that let this browser end the repairs that it started.

export const token = {
  get: () => sessionStorage.getItem("token") ?? localStorage.getItem("token"),
  isKept: () => localStorage.getItem("token") !== null,

  /**
   * @param {string} value
   * @param {boolean} [outlivesTabs]
   */
  set(value, outlivesTabs = token.isKept()) {
    token.clear();
    (outlivesTabs ? localStorage : sessionStorage).setItem("token", value);
  },

  clear: () => [sessionStorage, localStorage].forEach((storage) => storage.removeItem("token")),
};

const KEPT_OWNERS = 50;

/** @returns {[string, string][]} */
const allOwners = () => JSON.parse(localStorage.getItem("owners") ?? "[]");

export const owners = {
  /** @param {string} repair */
  of: (repair) => new Map(allOwners()).get(repair),

  /**
   * @param {string} repair
   * @param {string} secret
   */
  keep(repair, secret) {
    localStorage.setItem("owners", JSON.stringify([...allOwners(), [repair, secret]].slice(-KEPT_OWNERS)));
  },
};
