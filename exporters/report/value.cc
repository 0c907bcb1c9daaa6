#include "exporters/report/value.h"

namespace cutap::report {

Value::Value(const std::vector<std::string>& values)
    : type_(Type::array), items_(values.begin(), values.end()) {}

Value Value::array() {
  Value value;
  value.type_ = Type::array;
  return value;
}

Value Value::object(std::initializer_list<std::pair<std::string_view, Value>> members) {
  Value value;
  value.type_ = Type::object;
  for (const auto& [key, member] : members) value[key] = member;
  return value;
}

Value& Value::operator[](std::string_view key) {
  type_ = Type::object;
  for (size_t i = 0; i < keys_.size(); ++i) {
    if (keys_[i] == key) return items_[i];
  }
  keys_.emplace_back(key);
  return items_.emplace_back();
}

const Value& Value::at(std::string_view key) const {
  static const Value missing;
  for (size_t i = 0; i < keys_.size(); ++i) {
    if (keys_[i] == key) return items_[i];
  }
  return missing;
}

void Value::push_back(Value item) {
  type_ = Type::array;
  items_.push_back(std::move(item));
}

}  // namespace cutap::report
